"""Records to event files, local or remote. It knows nothing of models or steps."""
