"""How a static site is served, whichever back end serves it. Nothing here may import a back end."""
