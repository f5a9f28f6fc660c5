"""The adapter for verl. The plugin in gradclip/integrations/verl.py starts it."""
