version: 1
app:
  image: python:3.13-slim
  command: python -c "import pg, runpy; pg.query('select 1'); runpy.run_module('http.server', run_name='__main__')"
install:
  run: cp vendor/*.py "$(python -c 'import site; print(site.getsitepackages()[0])')"
  inputs: [vendor]
migrate:
  run: python -m framework migrate
seed:
  run: python -m framework seed
verify:
  - {name: home, http: /pages/index.html, expect: {text: Shelf}}
