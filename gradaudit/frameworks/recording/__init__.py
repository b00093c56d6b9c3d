"""What `locate` needs of a framework, and the step that it records."""
