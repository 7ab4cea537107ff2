"""From a speech-to-text model's frames to words, turn ends and markers."""
