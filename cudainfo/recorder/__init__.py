"""Records a program's driver calls from inside its process, and reads the record."""
