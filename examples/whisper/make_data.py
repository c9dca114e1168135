"""Has espeak-ng speak a few sentences: `python make_data.py FOLDER` writes N.wav and N.txt."""

import shutil
import subprocess
import sys
from pathlib import Path

SENTENCES = [
    "The weather is nice today.",
    "Please open the window.",
    "I would like a cup of coffee.",
    "The train leaves in the morning.",
    "She is reading a good book.",
    "We are going home now.",
    "Thank you very much for your help.",
    "The children are playing in the garden.",
]


def main(folder):
    if not shutil.which("espeak-ng"):
        sys.exit("This needs the program espeak-ng. Debian, Ubuntu and Homebrew have a package.")
    folder.mkdir(parents=True, exist_ok=True)
    for number, sentence in enumerate(SENTENCES):
        speak = ["espeak-ng", "-v", "en-us", "-s", "140", "-w", str(folder / f"{number}.wav")]
        subprocess.run([*speak, sentence], check=True)
        (folder / f"{number}.txt").write_text(sentence)
    print(f"Wrote {len(SENTENCES)} recordings to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
