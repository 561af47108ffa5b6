from pathlib import Path

from pg import query
from shelf.titles import PREFIX

for file in sorted(Path("data").glob("*.txt")):
    query(f"insert into books (title) values ('{PREFIX} {file.read_text().strip()}')")
