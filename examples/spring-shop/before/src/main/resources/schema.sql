-- An order without cents is a tombstone: its id can never be saved.
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, cents INTEGER CHECK (cents > 0));
CREATE TABLE IF NOT EXISTS bills (order_id TEXT, cents INTEGER, placed_at TEXT, instance TEXT);
CREATE TABLE IF NOT EXISTS steps (parcel TEXT, number INTEGER, instance TEXT);
