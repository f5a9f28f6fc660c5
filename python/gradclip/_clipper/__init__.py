"""The Clipper: the engine, with torch's models, optimizers and loss scales around it."""
