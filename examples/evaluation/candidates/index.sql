CREATE INDEX by_customer ON orders (customer);
