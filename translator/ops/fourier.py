"""Discrete Fourier transforms, and frames."""

from newir.translator.table import row

for _name in ("fft_c2c", "fft_c2r", "fft_r2c", "frame", "overlap_add"):
    row(_name, f"pd.{_name}", x="X")

row("stft", "pd.stft", x="X", window="Window")
