"""What a person does to a running installation: wait, status, doctor, pause, resume, rotate."""
