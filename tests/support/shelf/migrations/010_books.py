from shelf.columns import TITLE

SQL = f"create table books (id serial, title {TITLE})"
