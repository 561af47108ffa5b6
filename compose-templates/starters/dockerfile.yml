version: 1

app:
  build: .
  port: 8000
  workspace: false  # the code is in the image, which `orch up` rebuilds after an edit

verify:
  - {name: home, http: /}
