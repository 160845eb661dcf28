-- A row without an order is a tombstone: its transaction can never commit.
CREATE TABLE IF NOT EXISTS orders (transaction_id TEXT PRIMARY KEY, id TEXT UNIQUE, cents INTEGER CHECK (cents > 0));
CREATE TABLE IF NOT EXISTS bills (order_id TEXT, cents INTEGER, placed_at TEXT, instance TEXT);
CREATE TABLE IF NOT EXISTS steps (parcel TEXT, number INTEGER, instance TEXT);
