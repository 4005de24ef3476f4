"""`python tutorial.py PAGE` follows that page in the current folder: its Python, and then its C."""

import re
import subprocess
import sys
from pathlib import Path


def blocks(language):
    return "\n".join(re.findall(rf"```{language}\n(.*?)```", Path(sys.argv[1]).read_text("utf-8"), re.DOTALL))


exec(compile(blocks("python"), sys.argv[1], "exec"), {"__name__": "tutorial"})
if blocks("c"):
    Path("main.c").write_text(blocks("c"))
    sys.stdout.flush()
    subprocess.run(blocks("sh"), shell=True, check=True)
