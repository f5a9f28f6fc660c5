"""The adapters behind `gradclip.attach`. They use only gradclip's public names."""
