"""Compares transcribe and its front end with transformers. It needs espeak-ng and sox."""

import subprocess
from pathlib import Path

import numpy as np
import torch
import transformers
from programs import WHISPER, Programs, download, main, require_equal
from transformers import WhisperForConditionalGeneration, WhisperProcessor

SHORT = "The quick brown fox jumps over the lazy dog."
GERMAN = "Guten Morgen. Das Wetter ist heute sehr schön, und wir gehen in den Garten."
LONG = """We left the city early in the morning, before the streets were full of people.
The train went north along the river for three hours. My sister read a book about the history of
music, and I looked out of the window. At noon we arrived in a small town near the mountains.
We had lunch in a restaurant next to the station, and asked the owner for the way to the lake.
He told us to follow the road behind the church. It was a long walk, but the weather was good.
In the evening we found a room in an old hotel, and called our parents to say that we were well.
The next day it rained, so we stayed inside and played cards with the other guests."""

CLICK = "synth 0.01 whitenoise vol 0.1 pad 2 2"

# Each gives sox the options for one way of saving a sound.
FORMATS = {
    "studio.wav": "-r 48000 -c 2 -b 24",
    "disc.wav": "-r 44100 -c 2 -b 16",
    "surround.wav": "-r 96000 -c 6 -b 32",
    "float.wav": "-r 32000 -e float -b 32",
    "double.wav": "-r 16000 -e float -b 64",
    "big_endian.wav": "-r 22050 -b 16 -B",
    "bytes.wav": "-r 11025 -e unsigned -b 8",
    "telephone.wav": "-r 8000 -e u-law",
    "a_law.wav": "-r 8000 -e a-law",
    "adpcm.wav": "-r 22050 -e ima-adpcm",
    "lossless.flac": "-r 44100",
}


def sox(*words: object) -> None:
    subprocess.run(["sox", "-R", "-V1", *map(str, words)], check=True)


def speak(text: str, path: Path, voice: str = "en-us") -> Path:
    subprocess.run(["espeak-ng", "-v", voice, "-s", "140", "-w", path, text], check=True)
    return path


def front_end(programs: Programs, sound: Path) -> tuple[np.ndarray, np.ndarray]:
    samples, features = programs.scratch / "samples", programs.scratch / "features"
    programs.run("spectrogram", sound, samples, features)
    return np.fromfile(samples, np.float32), np.fromfile(features, np.float32).reshape(80, -1)


def check_spectrogram(programs: Programs) -> None:
    extractor = WhisperProcessor.from_pretrained(download(WHISPER)).feature_extractor
    worst = 0.0
    for text in (SHORT, LONG):
        samples, found = front_end(programs, speak(text, programs.scratch / "speech.wav"))
        expected = extractor(samples, sampling_rate=16000, padding="longest", truncation=False)
        np.testing.assert_allclose(found, expected.input_features[0], rtol=0, atol=1e-4)
        worst = max(worst, float(np.abs(found - expected.input_features[0]).max()))
    print(f"spectrogram: within {worst:.1e} of WhisperFeatureExtractor.")


def check_formats(programs: Programs) -> None:
    """A 440 Hz tone must come back as the same tone at 16 kHz, however it was saved."""
    tone = 0.5 * np.sin(2 * np.pi * 440 * np.arange(32000) / 16000)
    for name, options in FORMATS.items():
        sound = programs.scratch / name
        sox("-n", *options.split(), sound, "synth", 2, "sine", 440, "vol", 0.5)
        samples, _ = front_end(programs, sound)
        is_coarse = any(word in options for word in ("-b 8", "law", "adpcm"))
        # The filters ring at each end, and ADPCM pads its last block.
        error = np.abs(samples[200:31800] - tone[200:31800]).max()
        if not (error < (0.03 if is_coarse else 1e-3) and 31999 <= len(samples) < 32400):
            raise SystemExit(f"{name} has {len(samples)} samples, with an error of {error}")

    # A program that writes to a pipe cannot put the true length in the header.
    piped = programs.scratch / "piped.wav"
    piped.write_bytes(
        subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "140", "--stdout", SHORT])
    )
    saved = speak(SHORT, programs.scratch / "saved.wav")
    np.testing.assert_array_equal(front_end(programs, piped)[0], front_end(programs, saved)[0])

    bad = programs.scratch / "bad.wav"
    floats = (programs.scratch / "float.wav").read_bytes()
    for content, cause in [
        (b"", "cannot read it as sound"),
        (SHORT.encode(), "cannot read it as sound"),
        (saved.read_bytes()[:44], "it has no samples"),
        (floats[:-4] + np.float32("nan").tobytes(), "infinite or NaN"),
    ]:
        bad.write_bytes(content)
        programs.run("spectrogram", bad, bad, bad, status=1, says=cause)
    print(f"spectrogram: reads {len(FORMATS) + 1} kinds of file.")


def check_transcripts(programs: Programs) -> None:
    folder, sound = download(WHISPER), programs.scratch / "speech.wav"
    processor = WhisperProcessor.from_pretrained(folder)
    model = WhisperForConditionalGeneration.from_pretrained(folder)
    for text, voice, language in [
        (SHORT, "en-us", None),
        (GERMAN, "de", None),
        (GERMAN, "de", "nl"),
        (LONG, "en-us", None),
    ]:
        samples, _ = front_end(programs, speak(text, sound, voice))
        is_long = len(samples) > 30 * 16000
        require_equal("whether it is over 30 s", is_long, text == LONG)
        options = {"padding": "longest", "truncation": False} if is_long else {}
        inputs = processor(samples, sampling_rate=16000, return_tensors="pt", **options)
        tokens = model.generate(
            **inputs, language=language, task="transcribe", return_timestamps=is_long
        )
        expected = processor.decode(tokens[0], skip_special_tokens=True).split()
        flags = ["--language", language] if language else []
        found = programs.run("transcribe", folder, sound, *flags).split()
        require_equal("the transcript", found, expected)
        print(f"transcribe: transformers' transcript of {len(samples) / 16000:.0f} s:", *found[:12])
    programs.run("transcribe", folder, sound, "--language", "english", status=1, says=" en ")


def check_silence(programs: Programs) -> None:
    folder, sound = download(WHISPER), programs.scratch / "quiet.wav"
    for effects in ("trim 0 0.001", "trim 0 5", "trim 0 40", "synth 40 pinknoise vol 0.1", CLICK):
        sox("-n", "-r", 16000, "-b", 16, sound, *effects.split())
        require_equal(effects, programs.run("transcribe", folder, sound, says="no speech"), "")

    for word in ("Yes.", "No.", "Hello.", "Thank you."):
        found = programs.run("transcribe", folder, speak(word, sound))
        require_equal(f"whether {word!r} counts as speech", found != "", True)

    # The language must come from the speech, and not from the silence before it.
    sox(speak(GERMAN, programs.scratch / "speech.wav", "de"), sound, "pad", 30)
    found = programs.run("transcribe", folder, sound)
    require_equal(
        "late speech", found, programs.run("transcribe", folder, sound, "--language", "de")
    )
    print("transcribe: nothing for silence, and after 30 s of it:", found, end="")


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    main(__doc__, check_spectrogram, check_formats, check_transcripts, check_silence)
