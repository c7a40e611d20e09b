CREATE INDEX by_cents ON orders (cents);
