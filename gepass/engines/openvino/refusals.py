from gepass.ir import Node


def known_fault(node: Node) -> str | None:
    return None
