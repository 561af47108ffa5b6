"""The one package that speaks to git."""
