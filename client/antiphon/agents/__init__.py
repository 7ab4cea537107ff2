"""The agent loop: a function of the user's, between the caller's turns and a voice.

    line -> turn_taking -> ear -> turns -> the agent -> playback <- voice

`loop` plays one frame of `playback` for each frame of the `line`. `call` is what the agent sees.
"""
