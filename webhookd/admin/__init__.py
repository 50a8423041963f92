"""What a person does to a running installation: wait, status, pause, resume and rotate."""
