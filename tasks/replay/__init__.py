"""Computing work again outside any claim: to audit it, to repair records, or to find an item that fails."""
