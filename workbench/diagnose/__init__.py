"""`opscope check`: probing a user's kernel, and naming the cause of each fault."""
