"""Derives the numbers in native's `coefficients.py`. Run it as a module to print them."""

import numpy as np
from mpmath import mp

GRID = 400


def minimax(function, weight, low, high, terms):
    """Coefficients, lowest first, that make the greatest weighted error least."""
    grid = [low + (high - low) * (1 - mp.cospi((i + 0.5) / GRID)) / 2 for i in range(GRID)]
    points = [(x, function(x), weight(x)) for x in grid]
    chosen = [points[round((GRID - 1) * (i + 0.2) / (terms + 0.7))] for i in range(terms + 1)]
    for _ in range(12):
        rows = [
            [x**power for power in range(terms)] + [(-1) ** i / w]
            for i, (x, _, w) in enumerate(chosen)
        ]
        solution = list(mp.lu_solve(mp.matrix(rows), mp.matrix([y for _, y, _ in chosen])))[:terms]
        peaks = []
        for x, y, w in points:
            error = (mp.polyval(solution[::-1], x) - y) * w
            if not peaks or (error > 0) != (peaks[-1][0] > 0):
                peaks.append((error, (x, y, w)))
            elif abs(error) > abs(peaks[-1][0]):
                peaks[-1] = (error, (x, y, w))
        while len(peaks) > terms + 1:
            peaks.pop(0 if abs(peaks[0][0]) < abs(peaks[-1][0]) else -1)
        chosen = [point for _, point in peaks]
    return solution


def pieces(number, *widths):
    """`number` as a sum of terms with these numbers of significant bits."""
    terms = []
    for width in widths:
        with mp.workprec(width):
            terms.append(+number)
        number -= terms[-1]
    return terms


def derive(dtype):
    single = dtype == "float32"
    exp, log, sin, near, far = (5, 8, 5, 7, 8) if single else (11, 21, 9, 12, 19)
    with mp.workdps(60):
        half_ln2, root, one = mp.ln2 / 2 + 0.001, mp.sqrt(2), mp.mpf(1)
        derived = {
            "ln2": pieces(+mp.ln2, *((16, 24) if single else (42, 53))),
            "pi": pieces(+mp.pi, *((24, 24, 24) if single else (34, 34, 53))),
            "exp": minimax(
                lambda r: (mp.expm1(r) - r) / r**2,
                lambda r: mp.exp(-r) * (abs(r) + 0.1),
                *(-half_ln2, half_ln2, exp),
            ),
            "log": minimax(
                lambda f: (mp.log1p(f) - f + f**2 / 2) / f**3,
                lambda f: f**2 + 0.01,
                *(root / 2 - 1, root - 1, log),
            ),
            "sin": minimax(
                lambda s: (mp.sin(mp.sqrt(s)) / mp.sqrt(s) - 1) / s,
                lambda s: s * mp.sqrt(s) / mp.sin(mp.sqrt(s)),
                *(0, (mp.pi / 2 + 0.03) ** 2, sin),
            ),
            "erf_near": minimax(
                lambda s: mp.erf(mp.sqrt(s)) / mp.sqrt(s) - 1, lambda s: 1, 0, one, near
            ),
            "erf_far": minimax(
                lambda t: mp.log(mp.erfc(1 + t)),
                lambda t: mp.erfc(1 + t),
                *(0, one * (3 if single else 5), far),
            ),
        }
    kind = np.dtype(dtype).type
    return {name: tuple(float(str(kind(x))) for x in numbers) for name, numbers in derived.items()}


if __name__ == "__main__":
    for dtype in ("float32", "float64"):
        print(f"# {dtype}")
        for name, numbers in derive(dtype).items():
            print(f"{name}={numbers},")
