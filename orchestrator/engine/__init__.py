"""The one package that speaks to the Docker Engine."""
