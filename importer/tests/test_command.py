"""Runs the command as a user does, above all on files that it must refuse."""

import numpy as np
import onnx
import pytest
import safetensors.numpy
from graphs import GRAPHS, make_model
from lamina_import.checking import check
from lamina_import.cli import main


@pytest.fixture
def run(tmp_path, capsys):
    """Imports a model or a file into tmp_path/out, and returns the status and the error message."""

    def run(model, *options):
        path = tmp_path / "model.onnx" if isinstance(model, onnx.ModelProto) else model
        if path is not model:
            onnx.save(model, path)
        status = main([str(path), "--out", str(tmp_path / "out"), *options])
        return status, capsys.readouterr().err

    return run


@pytest.fixture
def refused(run, tmp_path):
    def refused(model):
        status, message = run(model)
        assert status == 1 and not (tmp_path / "out").exists()
        return message

    return refused


def save_with_external_data(folder):
    folder.mkdir()
    path = folder / "model.onnx"
    options = {"save_as_external_data": True, "location": "weights.bin", "size_threshold": 0}
    onnx.save(make_model(GRAPHS["repeat"]), path, **options)
    return path


def test_it_writes_two_files_and_reads_external_data(run, tmp_path):
    assert run(save_with_external_data(tmp_path / "in"), "--name", "mine") == (0, "")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "mine.hpp",
        "mine.safetensors",
    ]
    weights = safetensors.numpy.load_file(tmp_path / "out" / "mine.safetensors")
    original = onnx.numpy_helper.to_array(make_model(GRAPHS["repeat"]).graph.initializer[0])
    assert (weights["blocks.0.up.weight"] == original).all()


def test_existing_files_are_kept_unless_forced(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "net.hpp").write_text("mine")
    status, message = run(make_model(GRAPHS["repeat"]))
    assert status == 1 and "--force" in message
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["mine"]
    assert run(make_model(GRAPHS["repeat"]), "--force") == (0, "")
    assert "struct Network" in (tmp_path / "out" / "net.hpp").read_text()


def test_one_message_lists_every_missing_operator(refused):
    model = make_model("""(float[N,4] x, int64[2] s) => (float[A,B] y, float[C,D] r) {
        [first] a = Det(x) b = Relu(a) [second] c = NonZero(b) [third] d = NonZero(c)
        [own] y = my.domain.Magic(d) [shaped] r = Reshape(x, s) }""")
    model.opset_import.add(domain="my.domain", version=1)
    message = refused(model)
    assert 'Det ("first")' in message and 'NonZero ("second" and 1 more)' in message
    assert 'my.domain.Magic ("own")' in message and "Relu" not in message
    assert 'Reshape ("shaped"): its input `shape` depends on' in message


def test_an_invalid_node_is_refused_by_name(refused):
    text = "(float[N,4] x) => (float[N,2] y) { [product] y = MatMul(x, w[3,2]) }"
    assert 'MatMul ("product"): it needs the extents 4 and 3 to be equal' in refused(
        make_model(text)
    )


def test_every_truncation_is_refused(refused, tmp_path):
    whole = make_model(GRAPHS["tied"]).SerializeToString()
    for length in range(len(whole)):
        (tmp_path / "cut.onnx").write_bytes(whole[:length])
        assert "truncated" in refused(tmp_path / "cut.onnx")


def test_missing_or_short_external_data_is_refused(refused, tmp_path):
    path = save_with_external_data(tmp_path / "in")
    data = path.with_name("weights.bin")
    data.write_bytes(data.read_bytes()[:-4])
    assert "external data" in refused(path)
    data.unlink()
    assert "weights.bin" in refused(path)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_must_be_in_the_folder(refused, tmp_path, way):
    path = save_with_external_data(tmp_path / "in")
    outside = path.with_name("weights.bin").rename(tmp_path / "weights.bin")
    path.with_name("link.bin").symlink_to(outside)
    model = onnx.load(path, load_external_data=False)
    location = {"relative": "../weights.bin", "absolute": str(outside), "link": "link.bin"}[way]
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())
    assert "external data" in refused(path)


@pytest.mark.parametrize("name", ["../up", "a b", "class", "std", "1st", ""])
def test_the_name_must_be_a_namespace(run, name):
    with pytest.raises(SystemExit):
        run(make_model(GRAPHS["tied"]), "--name", name)


def test_the_name_must_not_be_one_that_the_header_takes_from_lamina(run):
    for name in ("embedding", "parameter", "Shape", "dynamic"):
        status, message = run(make_model(GRAPHS["tied"]), "--name", name)
        assert status == 1 and f"lamina::{name}" in message
    for name in ("ids", "embed", "Network"):
        assert run(make_model(GRAPHS["tied"]), "--name", name) == (0, "")


def test_integers_are_not_interpolated(refused):
    model = make_model("""(uint8[N,1,4] x) => (uint8[N,1,8] y) {
        y = Resize<mode="linear">(x, , #[1.0,1.0,2.0]) }""")
    assert "only real numbers" in refused(model)


def test_check_reports_a_compiler_that_fails_in_one_line(run, monkeypatch):
    monkeypatch.setenv("CXXFLAGS", "--no-such-flag")
    status, message = run(make_model(GRAPHS["tied"]), "--check")
    assert status == 1 and "no-such-flag" in message and message.count("\n") == 1


def test_the_comparison_sees_differences_of_every_kind():
    expected = np.array([4, -2, np.nan, np.inf])
    assert check.relative_error(expected + 0.5, expected) == 0.125
    for wrong in ([4, -2, 0, np.inf], [np.nan, -2, np.nan, np.inf], [4, -2, np.nan], [expected]):
        assert check.relative_error(np.array(wrong), expected) == np.inf
