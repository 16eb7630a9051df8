"""What is known of a program before it starts, and the library that is built for it."""
