"""Small dense linear algebra for kernels; NumPy's would need SciPy and seconds to compile."""

import math

from kvtrack.geometry import Floats, Vector
from kvtrack.jit import kernel


@kernel
def invert(matrix: Floats, size: int) -> None:
    """Inverts the leading `size` rows and columns of a positive definite matrix in place, by Gauss-Jordan."""
    for pivot in range(size):
        scale = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1.0
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor = matrix[row, pivot]
                matrix[row, pivot] = 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]


@kernel
def radius95_mm(covariance_mm2: Floats) -> float:
    """Within 1% of the 95th percentile of the distance, whether the doubt lies along one axis, two or three."""
    trace = squares = 0.0
    for i in range(3):
        trace += covariance_mm2[i, i]
        for j in range(3):
            squares += covariance_mm2[i, j] ** 2
    return math.sqrt(trace + 2.84 * math.sqrt(squares))


@kernel
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@kernel
def times(matrix: Floats, vector: Vector) -> Vector:
    x, y, z = vector
    return (
        matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2] * z,
        matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2] * z,
        matrix[2, 0] * x + matrix[2, 1] * y + matrix[2, 2] * z,
    )


@kernel
def times_transposed(matrix: Floats, vector: Vector) -> Vector:
    x, y, z = vector
    return (
        matrix[0, 0] * x + matrix[1, 0] * y + matrix[2, 0] * z,
        matrix[0, 1] * x + matrix[1, 1] * y + matrix[2, 1] * z,
        matrix[0, 2] * x + matrix[1, 2] * y + matrix[2, 2] * z,
    )


@kernel
def form(matrix: Floats, left: Vector, right: Vector) -> float:
    return dot(left, times(matrix, right))


@kernel
def minus(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]
