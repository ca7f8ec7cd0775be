"""A model of GE's compile step, written from docs/ge.md. It shares only the schema with gepass.

It drops Identity, fuses a MatMul with its Relu, renames Softmax, inserts a TransData after each
Conv2D, assigns streams and events, sets what only compiling sets, and builds the super kernels.
"""

from collections import Counter
from itertools import count, groupby

from google.protobuf import text_format

from gepass.targets.ge.schema import ModelDef

SCOPE, LABEL = "_super_kernel_scope", "_user_stream_label"
NEEDS_LOCAL_MEMORY = {"TopK"}
NO_KERNEL = {"Data", "NetOutput", "Send", "Recv", "SendMem", "RecvMem"}


def compile_to(folder, model_path, own_dumps=True):
    """Write the dumps of one compile, and return the path of the last, Build."""
    folder.mkdir()
    ops = list(ModelDef.FromString(model_path.read_bytes()).graph[0].op)
    for step in (_drop_identities, _fuse, _rename, _insert, _select_kernels, _assign_streams):
        ops = step(ops)
    ops, kernels = _build_super_kernels(ops)
    for number, members in enumerate(kernels if own_dumps else ()):
        _dump(folder / f"ge_proto_{number:05}_super_kernel_sub_graph{number}.txt", members)
    return _dump(folder / "ge_proto_00099_Build.txt", ops)


def _dump(path, ops):
    model = ModelDef()
    model.graph.add(name="compiled").op.extend(ops)
    path.write_text(text_format.MessageToString(model))
    return path


def _text(op, name):
    return op.attr[name].s.decode() if name in op.attr else ""


def _new(name, kind, *inputs, stream=0):
    return ModelDef().graph.add().op.add(name=name, type=kind, input=inputs, stream_id=stream)


def _source(reference):
    return reference.rpartition(":")[0]


def _redirect(ops, old, new):
    for op in ops:
        op.input[:] = [new + ref[len(old) :] if _source(ref) == old else ref for ref in op.input]


def _made_from(op, *originals):
    op.attr["_datadump_original_op_names"].list.s.extend(name.encode() for name in originals)


def _drop_identities(ops):
    for op in ops:
        if op.type == "Identity":
            _redirect(ops, op.name, _source(op.input[0]))
    return [op for op in ops if op.type != "Identity"]


def _fuse(ops):
    by_name = {op.name: op for op in ops}
    readers = Counter(_source(reference) for op in ops for reference in op.input)
    for relu in [op for op in ops if op.type == "Relu"]:
        product = by_name[_source(relu.input[0])]
        alike = all(_text(relu, mark) == _text(product, mark) for mark in (SCOPE, LABEL))
        if product.type == "MatMul" and readers[product.name] == 1 and alike:
            _made_from(product, product.name, relu.name)
            product.name, product.type = product.name + relu.name, "FusedMatMul"
            _redirect(ops, relu.name, product.name)
            by_name[product.name] = product
            ops = [op for op in ops if op is not relu]
    return ops


def _rename(ops):
    for op in ops:
        if op.type == "Softmax":
            _made_from(op, op.name)
            _redirect(ops, op.name, f"{op.name}_v2")
            op.name, op.type = f"{op.name}_v2", "SoftmaxV2"
    return ops


def _insert(ops):
    result, numbers = [], count()
    for op in ops:
        result.append(op)
        if op.type == "Conv2D":
            name = f"trans_TransData_{next(numbers)}"
            _redirect(ops, op.name, name)
            result.append(_new(name, "TransData", f"{op.name}:0"))
            result[-1].output_desc.extend(op.output_desc)
    return result


def _select_kernels(ops):
    for op in ops:
        assert "supportSuperKernel" not in op.attr, "a forged attribute would survive compiling"
        if op.type in NO_KERNEL:
            continue
        library = _text(op, "_specified_kernel_lib_name") or "AIcoreEngine"
        op.attr["_ge_attr_op_kernel_lib_name"].s = library.encode()
        if library == "AIcoreEngine":
            op.attr["supportSuperKernel"].i = 1
            op.attr["local_memory_size"].i = 64 * (op.type in NEEDS_LOCAL_MEMORY)
            op.attr["tvm_blockdim"].i = int(_text(op, "_op_aicore_num") or 16)
            op.attr["_cube_vector_core_type"].s = b"AIC" if "MatMul" in op.type else b"AIV"
    return ops


def _assign_streams(ops):
    labels = ["", *sorted({_text(op, LABEL) for op in ops} - {""})]
    for op in ops:
        op.stream_id = -1 if op.type == "Data" else labels.index(_text(op, LABEL))
    blocks, events = {op.name: [op] for op in ops}, count()
    stream_of = {op.name: op.stream_id for op in ops}
    for op in ops:
        for source in dict.fromkeys(map(_source, op.input)):
            if stream_of[source] not in (-1, op.stream_id):
                event = next(events)
                send = _new(f"send{event}", "Send", f"{source}:-1", stream=stream_of[source])
                recv = _new(f"recv{event}", "Recv", stream=op.stream_id)
                send.attr["event_id"].i = recv.attr["event_id"].i = event
                blocks[source].append(send)
                blocks[op.name].insert(0, recv)
    return [op for block in blocks.values() for op in block]


def _build_super_kernels(ops):
    """Each run of one scope on one stream. The events between its members go inside."""
    for op in ops:
        if "supportSuperKernel" not in op.attr or op.attr["local_memory_size"].i:
            op.attr.pop(SCOPE, None)
    kernels, pieces = [], Counter()
    for stream in sorted({op.stream_id for op in ops}):
        tasks = [op for op in ops if op.stream_id == stream and op.type not in NO_KERNEL]
        for scope, run in groupby(tasks, lambda op: _text(op, SCOPE)):
            if scope:
                split = f"_split_{pieces[scope] - 2}_{pieces[scope]}" if pieces[scope] else ""
                pieces[scope] += 1
                ops = _merge(ops, scope + split, list(run), kernels)
    return ops, kernels


def _merge(ops, scope, members, kernels):
    first, last = members[0], members[-1]
    names = [op.name for op in ops]
    span = ops[names.index(first.name) : names.index(last.name) + 1]
    inside = {op.name: op for op in span if op.stream_id == first.stream_id}
    inputs = [ref for op in members for ref in op.input if _source(ref) not in inside]
    name = f"sk_{scope}_start_{first.name}_end_{last.name}"
    kernel = _new(name, "SuperKernel", *inputs, stream=first.stream_id)
    kernel.output_desc.extend(last.output_desc)
    hidden = {op.attr["event_id"].i for op in inside.values() if op.type in ("Send", "Recv")}
    outside = [kernel if op is first else op for op in ops if op is first or op.name not in inside]
    for op in outside:
        if op.type in ("Send", "Recv") and op.attr["event_id"].i in hidden:
            op.type += "Mem"
    for op in inside.values():
        op.attr["sk_parent_node_name"].s = name.encode()
        _redirect(outside, op.name, name)
    kernels.append(list(inside.values()))
    return outside
