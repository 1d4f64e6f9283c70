CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- The first offset not yet read, in the topic that the fact "topic" names.
CREATE TABLE positions (partition INTEGER PRIMARY KEY, next INTEGER NOT NULL);

-- Sums are kept up as alerts change, so that no page has to add up a table.
CREATE TABLE cases (
    id INTEGER PRIMARY KEY,
    client TEXT UNIQUE,                  -- NULL where the case can hold only one transaction
    status TEXT NOT NULL DEFAULT 'open', -- open, fraud or legitimate
    alerts INTEGER NOT NULL DEFAULT 0,
    waiting INTEGER NOT NULL DEFAULT 0,
    frauds INTEGER NOT NULL DEFAULT 0,
    linked INTEGER NOT NULL DEFAULT 0,
    amount REAL NOT NULL DEFAULT 0,
    loss REAL NOT NULL DEFAULT 0,        -- of the waiting alerts
    lead INTEGER,                        -- the highest scored alert, among the waiting ones if there are any
    score REAL NOT NULL DEFAULT 0,       -- the lead's
    since REAL NOT NULL DEFAULT 0,       -- when the oldest waiting alert came, or the case was closed
    version INTEGER NOT NULL DEFAULT 0
);
-- The columns after id let a filter run on the index alone.
CREATE INDEX cases_by_loss ON cases (status, loss, id, score, amount);
CREATE INDEX cases_by_age ON cases (status, since, id, score, amount);
CREATE INDEX linked_by_loss ON cases (status, loss, id, score, amount, linked) WHERE linked > 0;
CREATE INDEX linked_by_age ON cases (status, since, id, score, amount, linked) WHERE linked > 0;

CREATE TABLE statuses (status TEXT PRIMARY KEY, cases INTEGER NOT NULL, loss REAL NOT NULL) WITHOUT ROWID;
INSERT INTO statuses VALUES ('open', 0, 0), ('fraud', 0, 0), ('legitimate', 0, 0);
CREATE TRIGGER case_made AFTER INSERT ON cases BEGIN
    UPDATE statuses SET cases = cases + 1 WHERE status = new.status;
END;
CREATE TRIGGER case_changed AFTER UPDATE OF status, loss ON cases BEGIN
    UPDATE statuses SET cases = cases - 1, loss = loss - old.loss WHERE status = old.status;
    UPDATE statuses SET cases = cases + 1, loss = loss + new.loss WHERE status = new.status;
END;

-- The latest revision of each alert, and each reported fraud that had no alert.
CREATE TABLE alerts (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    case_id INTEGER NOT NULL REFERENCES cases,
    revision INTEGER NOT NULL,           -- -1 where there was no alert
    arrived REAL NOT NULL,               -- on the wall clock
    time REAL NOT NULL,                  -- seconds on the transactions' clock
    amount REAL NOT NULL,
    score REAL NOT NULL,
    loss REAL NOT NULL DEFAULT 0,
    linked INTEGER NOT NULL DEFAULT 0,
    model TEXT NOT NULL,
    fraud INTEGER,                       -- the verdict that stands
    action INTEGER REFERENCES actions,   -- the action that gave it
    touched INTEGER NOT NULL DEFAULT 0,  -- the latest action on it, an undo included
    waiting INTEGER AS (fraud IS NULL AND revision >= 0),
    body BLOB
);
CREATE INDEX alerts_by_arrival ON alerts (case_id, waiting, arrived);
CREATE INDEX alerts_by_score ON alerts (case_id, waiting, score);
-- The rowid names the case, so a search reads nothing but the index.
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', columnsize = 0);

CREATE TABLE tallies (
    hour INTEGER NOT NULL,
    band INTEGER NOT NULL,               -- the fifth of the range of scores
    outcome TEXT NOT NULL,               -- waiting, fraud, legitimate, missed or withdrawn
    alerts INTEGER NOT NULL,
    amount REAL NOT NULL,
    PRIMARY KEY (hour, band, outcome)
) WITHOUT ROWID;

-- The audit trail. Rows are only ever added.
CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    analyst TEXT NOT NULL,
    kind TEXT NOT NULL,
    what TEXT NOT NULL,
    note TEXT NOT NULL,
    case_id INTEGER REFERENCES cases
);
CREATE INDEX actions_by_case ON actions (case_id);

-- What each verdict replaced, for undo.
CREATE TABLE changes (
    action INTEGER NOT NULL REFERENCES actions,
    alert INTEGER NOT NULL REFERENCES alerts,
    earlier_fraud INTEGER,
    earlier_action INTEGER,
    PRIMARY KEY (action, alert)
) WITHOUT ROWID;

-- Labels that Kafka has not confirmed. One row an id, so a retry cannot put an old verdict after a newer one.
CREATE TABLE outbox (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, fraud INTEGER NOT NULL);
