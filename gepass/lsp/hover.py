"""What to say about the word under the pointer: its type, and the reference's text."""

from __future__ import annotations

from attrs import frozen

from gepass.backends.catalog import built_in_engines
from gepass.lang.check.actions import OPTIONS
from gepass.lang.check.patterns import op_type
from gepass.lang.check.settings import SETTINGS
from gepass.lang.library.fields import FIELDS
from gepass.lang.library.functions import FUNCTIONS
from gepass.lang.library.types import GRAPH, INVALID, SIMPLE, Type
from gepass.lang.syntax import tree as syntax
from gepass.lang.syntax.tables import lark_parser
from gepass.lsp import reference
from gepass.lsp.analysis import Analysis
from gepass.lsp.ops import onnx_ops
from gepass.lsp.repair import find_cursor
from gepass.lsp.symbols import Symbol, Symbols
from gepass.support.diagnostics import Span


@frozen
class Description:
    code: str
    text: str = ""
    """Markdown."""

    def markdown(self) -> str:
        fence = "`" * (3 + self.code.count("`"))
        return f"{fence}gepass\n{self.code}\n{fence}\n\n{self.text}".strip()


def hover(analysis: Analysis, offset: int) -> tuple[Span, Description] | None:
    if found := Symbols(analysis).at(offset):
        return found[0], describe_symbol(found[1])
    path = analysis.path_to(offset)
    if len(path) > 1 and (description := _describe_syntax(analysis, path)):
        return path[-1].span, description
    cursor = find_cursor(analysis.source, offset + 1)
    is_name = bool(path) and isinstance(path[-1], syntax.Word | syntax.Name)
    if cursor and cursor.kind == "NAME" and not is_name:
        word = cursor.word.text
        if word and any(word == each.pattern.value for each in lark_parser().terminals):
            return cursor.word, Description(word, reference.about_keyword(word))
    return None


def _describe_syntax(analysis: Analysis, path: list[syntax.Syntax]) -> Description | None:
    *_, parent, part = path
    match parent, part:
        case syntax.Field(owner=owner), syntax.Word(text=name):
            if name in FIELDS.get(analysis.type_of(owner), {}):
                return describe_field(analysis.type_of(owner), name)
            type = analysis.type_of(parent)
            return None if type == INVALID else Description(f"{name}: {type}")
        case syntax.Call(), syntax.Word(text=name) if name in FUNCTIONS:
            return describe_function(name)
        case syntax.Binding(op_types=ops), syntax.Word(text=op) if part in ops:
            return describe_op(op_type(op)[1])
        case syntax.TypeName(), syntax.Word(text=name):
            return describe_type(name)
        case syntax.Entry(), syntax.Word(text=key):
            if isinstance(path[-3], syntax.Engine) and key in SETTINGS:
                return describe_key(key, SETTINGS)
            action = path[-4:][0]
            if isinstance(action, syntax.Action) and key in OPTIONS.get(action.verb, ()):
                return describe_key(key, OPTIONS[action.verb])
        case _, syntax.Name(text="graph"):
            return describe_graph()
        case _, syntax.Literal() if (type := analysis.type_of(part)) != INVALID:
            return Description(str(type))
    return None


def describe_symbol(symbol: Symbol) -> Description:
    declaration = symbol.declaration
    if declaration is None:
        spec = built_in_engines()[symbol.name] if symbol.is_built_in else None
        text = f"Built in: backend `{spec.backend}`, cost {spec.cost:g}." if spec else ""
        return Description(symbol.signature, text)
    code = symbol.signature
    if isinstance(declaration, syntax.Param):
        code += f" = {declaration.value.span.text}"
    elif isinstance(declaration, syntax.Engine | syntax.Function):
        code = declaration.span.text
    about = declaration.description if isinstance(declaration, syntax.Rule) else ""
    comment = "\n".join([*_comment_above(declaration.span), code])
    return Description(comment + (f' "{about}"' if about else ""))


def _comment_above(span: Span) -> list[str]:
    lines = span.source.text[: span.start].split("\n")[:-1]
    comment: list[str] = []
    while lines and lines[-1].lstrip().startswith("#"):
        comment.append(lines.pop().strip())
    return comment[::-1]


def describe_field(owner: Type, name: str) -> Description:
    signature = FIELDS[owner][name]
    when = f" It can be read from phase {signature.phase}." if signature.phase else ""
    text = reference.about_field(owner, name) + when
    return Description(f"{owner}.{name}: {signature.result}", text.strip())


def describe_function(name: str) -> Description:
    forms = (f"{name}({', '.join(map(str, f.parameters))}): {f.result}" for f in FUNCTIONS[name])
    return Description("\n".join(forms), reference.about_function(name))


def describe_key(key: str, types: dict[str, Type]) -> Description:
    return Description(f"{key}: {types[key]}", reference.about_key(key, types is SETTINGS))


def describe_graph() -> Description:
    return Description(f"graph: {GRAPH}", reference.about_type(GRAPH))


def describe_type(name: str) -> Description | None:
    known = Type(name) in SIMPLE or name == "List"
    return Description(name, reference.about_type(Type(name))) if known else None


def describe_op(op: str) -> Description | None:
    schema = onnx_ops().get(op)
    if schema is None:
        return None
    attributes = f"\n\nIts attributes: `{' '.join(schema.attributes)}`" if schema.attributes else ""
    return Description(op, schema.summary + attributes)
