"""A `dogs-cats` command for the user to paste."""

import shlex
import shutil
import sysconfig


def line(*words: object) -> str:
    """For a POSIX shell. `scripts/train` uses an environment that is not on the PATH."""
    installed = shutil.which("dogs-cats", path=sysconfig.get_path("scripts"))
    program = installed if installed and not shutil.which("dogs-cats") else "dogs-cats"
    return shlex.join([program, *map(str, words)])
