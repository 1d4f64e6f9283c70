CREATE TABLE facts (name TEXT PRIMARY KEY, value) WITHOUT ROWID;

-- The first offset not yet read. The fact named after the topic tells it from others of its name.
CREATE TABLE positions (
    topic TEXT NOT NULL,
    partition INTEGER NOT NULL,
    next INTEGER NOT NULL,
    PRIMARY KEY (topic, partition)
) WITHOUT ROWID;

-- Sums are kept up as alerts change, so that no page has to add up a table.
CREATE TABLE cases (
    id INTEGER PRIMARY KEY,
    client TEXT UNIQUE,                  -- NULL where the case can hold only one transaction
    status TEXT NOT NULL DEFAULT 'open', -- as in `statuses`
    alerts INTEGER NOT NULL DEFAULT 0,
    waiting INTEGER NOT NULL DEFAULT 0,
    for_review INTEGER NOT NULL DEFAULT 0, -- those of the waiting that were not declined
    frauds INTEGER NOT NULL DEFAULT 0,
    cleared INTEGER NOT NULL DEFAULT 0,
    linked INTEGER NOT NULL DEFAULT 0,
    amount REAL NOT NULL DEFAULT 0,
    loss REAL NOT NULL DEFAULT 0,        -- of the alerts for review
    lead INTEGER,                        -- the highest scored alert, among the most urgent
    score REAL NOT NULL DEFAULT 0,       -- the lead's
    largest REAL NOT NULL DEFAULT 0,     -- the greatest amount among the most urgent
    since REAL NOT NULL DEFAULT 0,       -- when the oldest of the most urgent came, or the case was closed
    version INTEGER NOT NULL DEFAULT 0
);
-- The columns after id let a filter run on the index alone.
CREATE INDEX cases_by_loss ON cases (status, loss, id, score, largest);
CREATE INDEX cases_by_age ON cases (status, since, id, score, largest);
CREATE INDEX linked_by_loss ON cases (status, loss, id, score, largest, linked) WHERE linked > 0;
CREATE INDEX linked_by_age ON cases (status, since, id, score, largest, linked) WHERE linked > 0;
-- For a filter that few cases pass.
CREATE INDEX cases_by_score ON cases (status, score);
CREATE INDEX cases_by_largest ON cases (status, largest);

CREATE TABLE statuses (status TEXT PRIMARY KEY, cases INTEGER NOT NULL, loss REAL NOT NULL) WITHOUT ROWID;
INSERT INTO statuses VALUES
    ('open', 0, 0), ('declined', 0, 0), ('fraud', 0, 0), ('legitimate', 0, 0), ('withdrawn', 0, 0);
CREATE TRIGGER case_made AFTER INSERT ON cases BEGIN
    UPDATE statuses SET cases = cases + 1 WHERE status = new.status;
END;
CREATE TRIGGER case_changed AFTER UPDATE OF status, loss ON cases BEGIN
    UPDATE statuses SET cases = cases - 1, loss = loss - old.loss WHERE status = old.status;
    UPDATE statuses SET cases = cases + 1, loss = loss + new.loss WHERE status = new.status;
END;

-- The latest revision of each alert, and each payment with no alert that was judged or reported as fraud.
CREATE TABLE alerts (
    number INTEGER PRIMARY KEY,
    id TEXT NOT NULL,
    era INTEGER NOT NULL DEFAULT 0,      -- how often the alerts topic had been made anew
    replaced INTEGER NOT NULL DEFAULT 0, -- its own number, once a later era has used its id
    case_id INTEGER REFERENCES cases,    -- NULL while only the labels topic has told of it
    revision INTEGER NOT NULL,           -- -1 where there was no alert
    revised INTEGER NOT NULL DEFAULT 0,  -- the fact "intakes" when a revision last changed it
    arrived REAL NOT NULL,               -- on the wall clock
    time REAL NOT NULL,                  -- seconds on the transactions' clock
    amount REAL NOT NULL,
    score REAL NOT NULL,
    loss REAL NOT NULL DEFAULT 0,
    linked INTEGER NOT NULL DEFAULT 0,
    declined INTEGER NOT NULL DEFAULT 0,
    unflagged INTEGER NOT NULL DEFAULT 0, -- it had been approved when its fraud was reported
    model TEXT NOT NULL,
    rules TEXT,                          -- the names of those that matched, as JSON
    reported INTEGER,                    -- as in `reports`
    fraud INTEGER,                       -- the verdict that stands
    action INTEGER REFERENCES actions,   -- the action that gave it
    touched INTEGER NOT NULL DEFAULT 0,  -- the latest action on it, an undo included
    outcome TEXT AS (CASE
        WHEN unflagged AND (fraud IS 1 OR reported IS 1) THEN 'missed'
        WHEN fraud IS 1 THEN 'fraud'
        WHEN revision < 0 THEN iif(fraud IS 0, 'honest', 'withdrawn')
        WHEN fraud IS 0 THEN 'legitimate'
        WHEN replaced THEN 'replaced'
        ELSE 'waiting' END),
    urgency INTEGER AS (iif(outcome = 'waiting', 2 - declined, 0)),
    body BLOB,
    UNIQUE (id, replaced)
);
CREATE INDEX alerts_by_arrival ON alerts (case_id, urgency, arrived);
CREATE INDEX alerts_by_score ON alerts (case_id, urgency, score);
CREATE INDEX alerts_by_amount ON alerts (case_id, urgency, amount);
CREATE INDEX missed_by_time ON alerts (time) WHERE unflagged;
-- Its rowid is an alert's number.
CREATE VIRTUAL TABLE words USING fts5 (text, content = '', columnsize = 0);

-- What the labels topic has said of each id, apart from the desk's own verdicts.
CREATE TABLE reports (
    id TEXT PRIMARY KEY,
    reports BLOB NOT NULL,
    fraud INTEGER,                       -- what they come to, or NULL if all were taken back
    source TEXT,
    look_at REAL                         -- when to ask the workers whether this fraud was missed
) WITHOUT ROWID;
CREATE INDEX reports_to_look_at ON reports (look_at) WHERE look_at IS NOT NULL;

CREATE TABLE tallies (
    hour INTEGER NOT NULL,               -- on the transactions' clock
    day INTEGER NOT NULL,                -- of the arrival
    band INTEGER NOT NULL,               -- the fifth of the range of scores
    outcome TEXT NOT NULL,
    reported INTEGER NOT NULL,           -- as fraud, on the labels topic
    alerts INTEGER NOT NULL,
    amount REAL NOT NULL,
    PRIMARY KEY (hour, day, band, outcome, reported)
) WITHOUT ROWID;

CREATE TABLE rule_tallies (
    rule TEXT NOT NULL,
    outcome TEXT NOT NULL,
    alerts INTEGER NOT NULL,
    PRIMARY KEY (rule, outcome)
) WITHOUT ROWID;

-- The audit trail. Rows are only ever added, though an erasure blanks their texts.
CREATE TABLE actions (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    analyst TEXT NOT NULL,
    kind TEXT NOT NULL,
    what TEXT NOT NULL,
    note TEXT NOT NULL,
    case_id INTEGER REFERENCES cases,    -- NULL if it is of no case, or of several
    payments INTEGER NOT NULL DEFAULT 0,
    scores TEXT NOT NULL DEFAULT ''      -- those that the analyst saw
);
CREATE INDEX actions_by_time ON actions (at);
-- Its rowid is an action's id.
CREATE VIRTUAL TABLE notes USING fts5 (text, content = '', columnsize = 0);

CREATE TABLE case_actions (
    case_id INTEGER NOT NULL REFERENCES cases,
    action INTEGER NOT NULL REFERENCES actions,
    waited REAL,                         -- seconds, if the action closed the case and has not been undone
    PRIMARY KEY (case_id, action)
) WITHOUT ROWID;
CREATE INDEX cases_of_actions ON case_actions (action);

-- Each analyst's actions by day. The kind "closed" counts cases, by the band of their waiting time.
CREATE TABLE work (
    day INTEGER NOT NULL,
    analyst TEXT NOT NULL,
    kind TEXT NOT NULL,
    band INTEGER NOT NULL,
    count INTEGER NOT NULL,
    waited REAL NOT NULL,
    PRIMARY KEY (day, analyst, kind, band)
) WITHOUT ROWID;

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
