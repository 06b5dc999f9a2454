"""Calls a kernel from Python, through ctypes.

hopt build --matmul '?x4x3' --beta 0 -o libmatmul.so
python3 multiply.py ./libmatmul.so
"""

import ctypes
import sys


def main(path: str) -> None:
    matmul = ctypes.CDLL(path).matmul
    floats = ctypes.POINTER(ctypes.c_float)
    matmul.argtypes, matmul.restype = [ctypes.c_int64, floats, floats, floats], None

    a = (ctypes.c_float * 6)(1, 2, 3, 4, 5, 6)
    b = (ctypes.c_float * 12)(1, 0, 0, 1, 0, 1, 0, 1, 0, 0, 1, 1)
    c = (ctypes.c_float * 8)()
    matmul(2, a, b, c)
    for row in range(2):
        print(*(f"{cell:g}" for cell in c[4 * row : 4 * row + 4]))


if __name__ == "__main__":
    main(sys.argv[1])
