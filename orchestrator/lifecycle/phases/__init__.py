"""The five phases: `inspect`, `install`, `fixture`, `start` and `verify`, each with the parts that only it uses."""
