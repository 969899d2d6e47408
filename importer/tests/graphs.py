"""Defines small models in ONNX's text format, with random weights."""

import re

import numpy as np
import onnx


def make_model(text, opset=18, producer="test"):
    """Parses a graph. A name such as `fc.weight[4,3]` in its body becomes a random initializer."""
    rng, tensors = np.random.default_rng(0), {}

    def declare(match):
        name, shape = match[1], [int(extent) for extent in match[2].split(",")]
        data = rng.uniform(0.5, 1.5, shape) if name.endswith("var") else rng.normal(0, 0.5, shape)
        tensors.setdefault(name, onnx.numpy_helper.from_array(data.astype(np.float32), name))
        return f'"{name}"'

    def constant(match):
        values = [each for each in match[1].strip("[]").split(",") if each]
        dtype = np.float32 if re.search(r"[.ef]", match[1]) else np.int64
        data = np.array(values, dtype).reshape(-1 if "[" in match[1] else ())
        name = f"val_{len(tensors)}"
        tensors[name] = onnx.numpy_helper.from_array(data, name)
        return name

    signature, body = text.split("{", 1)
    body = re.sub(r"([a-z][\w.]*)\[([\d,]+)\](?=[,)])", declare, body)
    body = re.sub(r"#(\[[^\]]*\]|[-\w.]+)", constant, body)  # Write #0.5 or #[0,-1] for a constant.
    header = f'<ir_version: 10, opset_import: ["" : {opset}], producer_name: "{producer}">'
    model = onnx.parser.parse_model(f"{header} test {signature} {{{body}")
    model.graph.initializer.extend(tensors.values())
    return model


def named_model(name):
    return make_model(GRAPHS[name], int(name.removeprefix("opset")) if "opset" in name else 18)


def blocks(widths):
    """Returns residual blocks that are named as PyTorch's old exporter names them."""
    lines = []
    for i, width in enumerate(widths):
        lines += [
            f'["/blocks.{i}/up/Gemm"] a{i} = Gemm<transB=1>(x{i}, blocks.{i}.up.weight[{width},4])',
            f'["/blocks.{i}/Relu"] b{i} = Relu(a{i})',
            f'["/blocks.{i}/down/MatMul"] c{i} = MatMul(b{i}, blocks.{i}.down.weight[{width},4])',
            f'["/blocks.{i}/Add"] x{i + 1} = Add(x{i}, c{i})',
        ]
    return f"(float[N,4] x0) => (float[N,4] x{len(widths)}) {{ {' '.join(lines)} }}"


GRAPHS = {
    "spelled_out": """(float[N,L,8] x) => (float[N,L,8] y) {
        m = ReduceMean(x, #[-1]) d = Sub(x, m) s = Pow(d, #2.0) v = ReduceMean(s, #[-1])
        e = Add(v, #1e-3) r = Sqrt(e) n = Div(d, r) g = Mul(n, norm.weight[8])
        h = Add(g, norm.bias[8]) p = MatMul(h, fc.weight[8,8]) a = Add(fc.bias[8], p)
        b = Div(a, #1.4142135) c = Erf(b) o = Add(c, #1.0) t = Mul(a, o) u = Mul(t, #0.5)
        w = Sigmoid(u) y = Mul(w, u) }""",
    "near_misses": """(float[N,8] x) => (float[N,8] y) {
        b = Div(x, #1.5) c = Erf(b) o = Add(c, #1.0) t = Mul(x, o)
        m = ReduceMean(t, #[-1]) d = Sub(t, m) s = Pow(t, #2.0) v = ReduceMean(s, #[-1])
        e = Add(v, #1e-3) r = Sqrt(e) y = Div(d, r) }""",
    "attention": """(float[N,L,8] x, bool[N,L] mask) => (float[N,L,8] y) {
        s = Shape<end=2>(x) heads = Concat<axis=0>(s, #[2,4]) a = Reshape(x, heads)
        q = Transpose<perm=[0,2,1,3]>(a) k = Transpose<perm=[0,2,3,1]>(a) p = MatMul(q, k)
        scaled = Mul(p, #0.3) m = Unsqueeze(mask, #[1,2]) hidden = Where(m, scaled, #-1e30)
        w = Softmax(hidden) o = MatMul(w, q) t = Transpose<perm=[0,2,1,3]>(o)
        y = Reshape(t, #[0,0,8]) }""",
    "causal": """(float[N,L,4] x) => (float[N,L,4] y) {
        s = Shape(x) n = Gather(s, #1) i = Range(#0, n, #1) column = Unsqueeze(i, #[1])
        m = LessOrEqual(i, column) bias = Where(m, #0.0, #-inf) k = Transpose<perm=[0,2,1]>(x)
        p = MatMul(x, k) b = Add(p, bias) w = Softmax(b) y = MatMul(w, x) }""",
    "batch_of_one": """(float[1,2,4,4] x) => (float[1,3] y, float[4,2,4] windows) {
        a = Reshape(x, #[1,2,2,2,2,2]) b = Transpose<perm=[0,2,4,1,3,5]>(a)
        c = Reshape(b, #[4,2,4]) windows = Add(c, bias[4,1,4]) d = Reshape(windows, #[1,8,4])
        e = Concat<axis=1>(token[1,1,4], d) f = Reshape(e, #[1,36]) y = Gemm(f, w[36,3]) }""",
    "batch_of_four": """(float[4,6] x) => (float[4,3] y) {
        a = Reshape(x, #[8,3]) b = Softmax(a) c = Reshape(b, #[4,2,3])
        t = Expand(token[1,1,3], #[4,1,3]) d = Concat<axis=1>(t, c)
        y = ReduceSum<keepdims=0>(d, #[1]) }""",
    "fixed_reshape": """(float[N,2,3] x) => (float[N,2] y) {
        a = Reshape(x, #[1,6]) y = MatMul(a, w[6,2]) }""",
    "mixes_samples": """(float[N,3] x) => (float[N,3] y) {
        m = ReduceMean(x, #[0]) y = Sub(x, m) }""",
    "dynamic_parts": """(float[N,2,H,W] x) => (float[N,2,H,W] y, float[N,2,A,W] half) {
        s = Shape<start=2>(x) h = Shape<start=2,end=3>(x) middle = Div(h, #[2])
        half = Slice(x, middle, h, #[2]) p = MaxPool<kernel_shape=[2,2],strides=[2,2]>(x)
        t = Shape<start=2>(p) gap = Sub(s, t) before = Div(gap, #2) after = Sub(gap, before)
        pads = Concat<axis=0>(before, after) q = Pad(p, pads, #0.5, #[2,3])
        flat = Reshape(q, #[0,0,-1]) sums = CumSum(flat, #2) whole = Shape(x)
        y = Reshape(sums, whole) }""",
    "recurrent": """(float[N,L,3] x, float[2,N,4] h0)
        => (float[L,2,N,4] y, float[2,N,4] h, float[2,N,4] c) {
        t = Transpose<perm=[1,0,2]>(x)
        y, h, c = LSTM<hidden_size=4,direction="bidirectional">(
            t, w[2,16,3], r[2,16,4], b[2,32], , h0) }""",
    "lengths": """(float[N,5,3] x, int32[N] lengths) => (float[5,2,N,4] y, float[2,N,4] h) {
        t = Transpose<perm=[1,0,2]>(x)
        y, h = GRU<hidden_size=4,direction="bidirectional",linear_before_reset=1>(
            t, w[2,12,3], r[2,12,4], b[2,24], lengths) }""",
    "tied": """(int64[N,L] ids) => (float[N,L,7] y) {
        e = Gather(embed.weight[7,4], ids) t = Transpose(embed.weight[7,4]) a = Tanh(e)
        y = MatMul(a, t) }""",
    "volume": """(float[N,2,4,5,5] x) => (float[N,4,A,B,C] y) {
        y = Conv<group=2,pads=[1,0,1,0,1,1],strides=[2,1,1]>(x, w[4,1,2,3,3], b[4]) }""",
    "computed_weights": """(float[1,2,5,5] x, float[4,1,3,2] w) => (float[1,2,A,B] y) {
        a = Conv<group=2,strides=[2,1],dilations=[1,2]>(x, w)
        y = ConvTranspose<group=2,strides=[2,2],pads=[1,0,0,1],output_padding=[1,0]>(a, w) }""",
    "same_padding": """(float[N,2,H,W] x) => (float[N,3,A,B] y) {
        a = Conv<auto_pad="SAME_UPPER",strides=[2,2]>(x, w[3,2,3,3])
        y = AveragePool<kernel_shape=[3,3],strides=[2,2],pads=[1,1,1,1],ceil_mode=1>(a) }""",
    "einsum": """(float[N,3,4] a, float[N,5,4] b) => (float[N,5,3] y) {
        y = Einsum<equation="...ik,...jk->...ji">(a, b) }""",
    "integers": """(int64[N,3] ids, uint8[N,3] bytes) => (float[N,3,2] y, int64[N] best) {
        e = Gather(table[5,2], ids) c = Cast<to=1>(bytes) u = Unsqueeze(c, #[2]) y = Mul(e, u)
        best = ArgMax<axis=1,keepdims=0>(c) }""",
    "rotary": """(float[N,2,L,4] x) => (float[N,2,L,4] y) {
        s = Shape(x) n = Gather(s, #2) i = Range(#0, n, #1) r = Cast<to=1>(i) u = Unsqueeze(r, #[1])
        inv_freq = Constant<value_floats=[1.0,0.1]>()
        half = Mul(u, inv_freq) angles = Concat<axis=1>(half, half) c = Cos(angles)
        t = Sin(angles) a, b = Split<axis=3,num_outputs=2>(x) m = Neg(b)
        turned = Concat<axis=3>(m, a) p = Mul(x, c) q = Mul(turned, t) y = Add(p, q) }""",
    "two_lengths": """(float[N,L] a, float[N,L] b) => (float[N,L] y, float[N,L] z) {
        s = Shape<start=1>(b) n = Cast<to=1>(s) y = Div(a, n) z = Neg(b) }""",
    "two_counts": """(float[N,4] x, float[M,4] context) => (float[N,4] y) {
        total = ReduceSum(context, #[0]) s = Shape<end=1>(context) n = Cast<to=1>(s)
        average = Div(total, n) y = Add(x, average) }""",
    "two_towers": """(float[N,4] a, float[M,4] b) => (float[N,4] y, float[M,4] z) {
        y = Relu(a) z = Neg(b) }""",
    "opset11": """(float[N,4,3] x) => (float[N,2,1,4] y, float[N,2] z) {
        a, b = Split<axis=1>(x) c = Softmax<axis=1>(a) d = Pad<mode="edge">(c, #[0,0,1,0,0,0])
        y = Unsqueeze<axes=[2]>(d) e = ReduceSum<axes=[2]>(b) z = Squeeze<axes=[2]>(e) }""",
    "opset23": """(float[N,2,L,4] x) => (float[N,2,L,4] y) {
        y = Attention<is_causal=1>(x, x, x) }""",
    "fixed_filter": """(float[1,2,6,6] x) => (float[1,2,A,B] y) {
        a = Conv<group=2,pads=[1,1,1,1]>(x, blur_mask[2,1,3,3])
        y = MaxPool<kernel_shape=[2,2]>(a) }""",
    "reflected": """(float[N,2,H,W] x) => (float[N,2,A,B] y) {
        y = Pad<mode="reflect">(x, #[0,0,1,2,0,0,2,1]) }""",
    "padded_to_a_length": """(float[N,L] x) => (float[N,64] y, float[N,L] z) {
        n = Shape<start=1>(x) gap = Sub(#[64], n) before = Div(gap, #2) after = Sub(gap, before)
        pads = Concat<axis=0>(before, after) y = Pad(x, pads, #0.0, #[1])
        places = Slice(pe[128], gap, #[64], #[0]) z = Add(x, places) }""",
    "padded_to_a_multiple": """(float[N,L] x) => (float[N,A,8] y) {
        n = Shape<start=1>(x) rest = Mod(n, #8) gap = Sub(#8, rest) after = Mod(gap, #8)
        pads = Concat<axis=0>(#[0], after) p = Pad(x, pads, #0.0, #[1])
        y = Reshape(p, #[0,-1,8]) }""",
    "halved_gap": """(float[N,L] x) => (float[N,L] y) {
        n = Shape<start=1>(x) gap = Sub(n, #[100]) half = Div(gap, #2) h = Cast<to=1>(half)
        short = Sub(#[6], n) third = Div(short, #4) t = Cast<to=1>(third) a = Add(h, t)
        y = Add(x, a) }""",
    "last_eight": """(float[N,L] x) => (float[N,8] y) {
        n = Shape<start=1>(x) first = Sub(n, #[8]) y = Slice(x, first, n, #[1]) }""",
    "queries_without_keys": """(float[N,4,3] x) => (float[N,4,3] y, float[N,4,3] z) {
        k = Transpose<perm=[0,2,1]>(x) p = MatMul(x, k) large = Mul(p, #50.0)
        rows = Cast<to=9>(#[0,1,1,0]) r = Unsqueeze(rows, #[1]) columns = Cast<to=9>(#[1,0,1,1])
        a = Where(r, large, #-1e9) v = Softmax(a) y = MatMul(v, x)
        b = Where(columns, p, #-1e9) c = Where(r, b, #-1e9) w = Softmax(c) z = MatMul(w, x) }""",
    "cell": """(float[N,3] x) => (float[N,4] y) {
        ["/cell/Gemm"] i = Gemm<transB=1>(x, cell.weight_ih[4,3]) h = Tanh(i)
        ["/cell/Gemm_1"] a = Gemm<transB=1>(h, cell.weight_hh[4,4]) b = Add(a, i) c = Tanh(b)
        ["/cell_1/Gemm"] d = Gemm<transB=1>(c, cell.weight_hh[4,4]) y = Add(d, i) }""",
    "shared": """(float[N,2,4] x) => (float[N,2,4] y) {
        a = Add(x, fc.bias[4]) p = MatMul(a, fc.weight[4,4]) b = Add(p, fc.bias[4])
        s = ReduceSum(fc.weight[4,4], #[0]) c = Mul(b, s)
        d = Conv<pads=[1,1]>(c, conv.weight[2,2,3])
        y = Conv<pads=[2,2],dilations=[2]>(d, conv.weight[2,2,3]) }""",
    "repeat": blocks([8, 8, 8]),
    "template": blocks([8, 6]),
}
