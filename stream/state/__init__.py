"""What a namespace keeps in Redis. No other code spells a Redis key."""
