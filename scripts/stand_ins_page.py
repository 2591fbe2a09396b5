"""Print docs/stand-ins.md."""

from newir.as_paddle.stand_ins import manual_page

print(manual_page(), end="")
