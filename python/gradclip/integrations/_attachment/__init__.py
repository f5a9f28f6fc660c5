"""`Attachment`, on which every framework adapter is built. It has `Patches` and `Clippers`."""
