"""What the pools serve."""

from chaos.canvases.app import make

app = make()
