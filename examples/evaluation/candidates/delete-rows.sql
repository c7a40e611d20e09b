DELETE FROM orders WHERE cents < 90;
