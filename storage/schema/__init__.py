"""What a store's head holds, and pure functions of that. Nothing here touches a file."""
