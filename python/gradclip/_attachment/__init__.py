"""`Attachment`, the base on which every framework adapter is built.

patches (changing a framework's objects) -> states (checkpoints) -> attachment (clipping)
"""
