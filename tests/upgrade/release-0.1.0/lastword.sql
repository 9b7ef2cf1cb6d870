-- Written by release 0.1.0, which was then cut off. Never edit it.
-- Ann has had a question, a command and an event answered, and has a turn open after "Half way".
-- Bob's final waits out a flood wait.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('0001');
CREATE TABLE conversations (
	id VARCHAR NOT NULL,
	input_tokens INTEGER DEFAULT '0' NOT NULL,
	output_tokens INTEGER DEFAULT '0' NOT NULL,
	thread VARCHAR,
	fingerprint VARCHAR,
	first_turn INTEGER DEFAULT '0' NOT NULL,
	project VARCHAR,
	model VARCHAR,
	effort VARCHAR,
	note VARCHAR,
	grants JSON DEFAULT '[]' NOT NULL,
	switches JSON DEFAULT '[]' NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "conversations" VALUES('telegram:1001',400,40,'01a2b249-bf54-7542-b44e-b5e508ea4e25','8b6e6532ec6891e0',0,NULL,NULL,NULL,NULL,'[]','[]');
INSERT INTO "conversations" VALUES('telegram:1002',0,0,'01a2b249-c293-71d1-bab4-e0f47691d04e','8b6e6532ec6891e0',0,NULL,NULL,NULL,NULL,'[]','[]');
CREATE TABLE deliveries (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	turn_id INTEGER,
	target VARCHAR NOT NULL,
	intent VARCHAR NOT NULL,
	action VARCHAR NOT NULL,
	text VARCHAR NOT NULL,
	details JSON NOT NULL,
	parts JSON NOT NULL,
	message_ids JSON NOT NULL,
	state VARCHAR NOT NULL,
	attempts INTEGER DEFAULT '0' NOT NULL,
	lost INTEGER DEFAULT '0' NOT NULL,
	doubt_since VARCHAR,
	answers JSON NOT NULL,
	releases VARCHAR,
	created_at VARCHAR NOT NULL,
	confirmed_at VARCHAR,
	settled_at VARCHAR,
	error VARCHAR
);
INSERT INTO "deliveries" VALUES(1,1,'telegram:1001','final','send','It is 4242.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "It is 4242."}]','["2"]','confirmed',1,0,NULL,'[1]','explicit_final','2026-12-26 12:18:27.609','2026-12-26 12:18:27.614','2026-12-26 12:18:27.614',NULL);
INSERT INTO "deliveries" VALUES(2,NULL,'telegram:1001','notice','send','Nothing is running.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Nothing is running."}]','["4"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-26 12:18:27.753','2026-12-26 12:18:27.758','2026-12-26 12:18:27.758',NULL);
INSERT INTO "deliveries" VALUES(3,2,'telegram:1001','final','send','CI is red.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "CI is red."}]','["5"]','confirmed',1,0,NULL,'[3]','explicit_final','2026-12-26 12:18:27.842','2026-12-26 12:18:27.846','2026-12-26 12:18:27.846',NULL);
INSERT INTO "deliveries" VALUES(4,3,'telegram:1001','progress','send','Half way','{"files": [], "reply_to": null, "buttons": [], "silent": true}','[{"do": "text", "text": "Half way", "silent": true}]','["7"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-26 12:18:28.051','2026-12-26 12:18:28.055','2026-12-26 12:18:28.055',NULL);
INSERT INTO "deliveries" VALUES(5,4,'telegram:1002','final','send','The **answer** for Bob.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "The answer for Bob.", "entities": [{"type": "bold", "offset": 4, "length": 6}], "plain": "The **answer** for Bob."}]','[]','pending',1,0,NULL,'[5]','explicit_final','2026-12-26 12:18:28.202',NULL,NULL,'Telegram asks for a wait of 30 s');
CREATE TABLE inbox (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	"key" VARCHAR NOT NULL,
	conversation VARCHAR NOT NULL,
	source VARCHAR NOT NULL,
	kind VARCHAR NOT NULL,
	sender VARCHAR,
	text VARCHAR NOT NULL,
	addressed BOOLEAN NOT NULL,
	details JSON NOT NULL,
	received_at VARCHAR NOT NULL,
	handed_at VARCHAR,
	settled_at VARCHAR,
	turn_id INTEGER,
	reply_id INTEGER,
	UNIQUE ("key")
);
INSERT INTO "inbox" VALUES(1,'telegram:7000000001:1000:1001:1','telegram:1001','telegram','message','Ann','What is the number?',1,'{"message_id": "1", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-26 12:18:27.143','2026-12-26 12:18:27.151','2026-12-26 12:18:27.735',1,NULL);
INSERT INTO "inbox" VALUES(2,'telegram:7000000001:1001:1001:3','telegram:1001','telegram','command','Ann','stop',1,'{"message_id": "3", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-26 12:18:27.751',NULL,'2026-12-26 12:18:27.754',NULL,2);
INSERT INTO "inbox" VALUES(3,'posted:ci:266aa5886067fbbc1a3a39fe432fc5bb','telegram:1001','ci','event',NULL,'The build failed.',0,'{"message_id": null, "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "meta": {"event_id": "7"}}','2026-12-26 12:18:27.763','2026-12-26 12:18:27.764','2026-12-26 12:18:27.964',2,NULL);
INSERT INTO "inbox" VALUES(4,'telegram:7000000001:1002:1001:6','telegram:1001','telegram','message','Ann','Do the work',1,'{"message_id": "6", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-26 12:18:27.974','2026-12-26 12:18:27.976',NULL,3,NULL);
INSERT INTO "inbox" VALUES(5,'telegram:7000000001:1003:1002:1','telegram:1002','telegram','message','Bob','Hello from Bob',1,'{"message_id": "1", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "meta": {"chat_id": "1002", "sender_id": "1002"}}','2026-12-26 12:18:28.103','2026-12-26 12:18:28.105',NULL,4,NULL);
CREATE TABLE memos (
	"key" VARCHAR NOT NULL,
	value VARCHAR NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO "memos" VALUES('telegram:seen:1001','{"1": [389723901, 1000], "3": [1906527871, 1001], "6": [1298772405, 1002]}');
INSERT INTO "memos" VALUES('telegram:seen:1002','{"1": [62587546, 1003]}');
INSERT INTO "memos" VALUES('flood:telegram:1002','1798287538.2070596');
CREATE TABLE turn_events (
	id INTEGER NOT NULL,
	turn_id INTEGER NOT NULL,
	at VARCHAR NOT NULL,
	kind VARCHAR NOT NULL,
	data JSON NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "turn_events" VALUES(1,1,'2026-12-26 12:18:27.151','turn.input','{"inbox_id": 1, "how": "start"}');
INSERT INTO "turn_events" VALUES(2,1,'2026-12-26 12:18:27.151','agent.run','{"reason": "start"}');
INSERT INTO "turn_events" VALUES(3,1,'2026-12-26 12:18:27.373','model.request','{}');
INSERT INTO "turn_events" VALUES(4,1,'2026-12-26 12:18:27.564','step.started','{"id": "call_1", "kind": "command", "text": "echo 4242"}');
INSERT INTO "turn_events" VALUES(5,1,'2026-12-26 12:18:27.565','step.finished','{"id": "call_1", "kind": "command", "text": "echo 4242", "ok": true, "exit_code": 0, "output": "4242\n"}');
INSERT INTO "turn_events" VALUES(6,1,'2026-12-26 12:18:27.572','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO "turn_events" VALUES(7,1,'2026-12-26 12:18:27.580','model.request','{}');
INSERT INTO "turn_events" VALUES(8,1,'2026-12-26 12:18:27.608','tool.call','{"call": "call_3", "namespace": "chat", "name": "message", "arguments": {"text": "It is 4242.", "final": true}}');
INSERT INTO "turn_events" VALUES(9,1,'2026-12-26 12:18:27.614','send.attempt','{"delivery_id": 1, "part": 0, "repeat": false, "took_s": 0.003, "result": "confirmed", "message_id": "2"}');
INSERT INTO "turn_events" VALUES(10,1,'2026-12-26 12:18:27.615','turn.dynamic_tool_terminal_release','{"released_by": "explicit_final"}');
INSERT INTO "turn_events" VALUES(11,1,'2026-12-26 12:18:27.616','tool.result','{"call": "call_3", "ok": true, "invalid": false, "text": "Delivered (message_id 2). The turn is over."}');
INSERT INTO "turn_events" VALUES(12,1,'2026-12-26 12:18:27.627','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO "turn_events" VALUES(13,1,'2026-12-26 12:18:27.735','turn.ended','{"outcome": "answered", "released_by": "explicit_final", "error": null}');
INSERT INTO "turn_events" VALUES(14,2,'2026-12-26 12:18:27.764','turn.input','{"inbox_id": 3, "how": "start"}');
INSERT INTO "turn_events" VALUES(15,2,'2026-12-26 12:18:27.765','agent.run','{"reason": "start"}');
INSERT INTO "turn_events" VALUES(16,2,'2026-12-26 12:18:27.808','model.request','{}');
INSERT INTO "turn_events" VALUES(17,2,'2026-12-26 12:18:27.841','tool.call','{"call": "call_5", "namespace": "chat", "name": "message", "arguments": {"text": "CI is red.", "final": true}}');
INSERT INTO "turn_events" VALUES(18,2,'2026-12-26 12:18:27.846','send.attempt','{"delivery_id": 3, "part": 0, "repeat": false, "took_s": 0.002, "result": "confirmed", "message_id": "5"}');
INSERT INTO "turn_events" VALUES(19,2,'2026-12-26 12:18:27.847','turn.dynamic_tool_terminal_release','{"released_by": "explicit_final"}');
INSERT INTO "turn_events" VALUES(20,2,'2026-12-26 12:18:27.847','tool.result','{"call": "call_5", "ok": true, "invalid": false, "text": "Delivered (message_id 5). The turn is over."}');
INSERT INTO "turn_events" VALUES(21,2,'2026-12-26 12:18:27.858','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO "turn_events" VALUES(22,2,'2026-12-26 12:18:27.964','turn.ended','{"outcome": "answered", "released_by": "explicit_final", "error": null}');
INSERT INTO "turn_events" VALUES(23,3,'2026-12-26 12:18:27.976','turn.input','{"inbox_id": 4, "how": "start"}');
INSERT INTO "turn_events" VALUES(24,3,'2026-12-26 12:18:27.977','agent.run','{"reason": "start"}');
INSERT INTO "turn_events" VALUES(25,3,'2026-12-26 12:18:28.019','model.request','{}');
INSERT INTO "turn_events" VALUES(26,3,'2026-12-26 12:18:28.050','tool.call','{"call": "call_7", "namespace": "chat", "name": "message", "arguments": {"text": "Half way", "final": false}}');
INSERT INTO "turn_events" VALUES(27,3,'2026-12-26 12:18:28.055','send.attempt','{"delivery_id": 4, "part": 0, "repeat": false, "took_s": 0.002, "result": "confirmed", "message_id": "7"}');
INSERT INTO "turn_events" VALUES(28,3,'2026-12-26 12:18:28.055','tool.result','{"call": "call_7", "ok": true, "invalid": false, "text": "Delivered (message_id 7). The turn goes on."}');
INSERT INTO "turn_events" VALUES(29,3,'2026-12-26 12:18:28.065','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO "turn_events" VALUES(30,3,'2026-12-26 12:18:28.077','model.request','{}');
INSERT INTO "turn_events" VALUES(31,4,'2026-12-26 12:18:28.106','turn.input','{"inbox_id": 5, "how": "start"}');
INSERT INTO "turn_events" VALUES(32,4,'2026-12-26 12:18:28.106','agent.run','{"reason": "start"}');
INSERT INTO "turn_events" VALUES(33,4,'2026-12-26 12:18:28.170','model.request','{}');
INSERT INTO "turn_events" VALUES(34,4,'2026-12-26 12:18:28.201','tool.call','{"call": "call_9", "namespace": "chat", "name": "message", "arguments": {"text": "The **answer** for Bob.", "final": true}}');
INSERT INTO "turn_events" VALUES(35,4,'2026-12-26 12:18:28.206','send.attempt','{"delivery_id": 5, "part": 0, "repeat": false, "took_s": 0.002, "result": "flood_wait", "reason": "Telegram asks for a wait of 30 s", "wait_s": 30.0}');
CREATE TABLE turns (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	conversation VARCHAR NOT NULL,
	delivery VARCHAR NOT NULL,
	started_at VARCHAR NOT NULL,
	ended_at VARCHAR,
	outcome VARCHAR,
	released_by VARCHAR,
	model VARCHAR,
	model_requests INTEGER DEFAULT '0' NOT NULL,
	input_tokens INTEGER DEFAULT '0' NOT NULL,
	cached_input_tokens INTEGER DEFAULT '0' NOT NULL,
	output_tokens INTEGER DEFAULT '0' NOT NULL,
	error VARCHAR,
	first_word_at VARCHAR,
	final_at VARCHAR,
	omitted_finals INTEGER DEFAULT '0' NOT NULL,
	reminders INTEGER DEFAULT '0' NOT NULL,
	recoveries INTEGER DEFAULT '0' NOT NULL
);
INSERT INTO "turns" VALUES(1,'telegram:1001','message_tool_only','2026-12-26 12:18:27.150','2026-12-26 12:18:27.735','answered','explicit_final','mock-model',2,200,0,20,NULL,'2026-12-26 12:18:27.614','2026-12-26 12:18:27.615',0,0,0);
INSERT INTO "turns" VALUES(2,'telegram:1001','message_tool_only','2026-12-26 12:18:27.764','2026-12-26 12:18:27.964','answered','explicit_final','mock-model',1,100,0,10,NULL,'2026-12-26 12:18:27.846','2026-12-26 12:18:27.847',0,0,0);
INSERT INTO "turns" VALUES(3,'telegram:1001','message_tool_only','2026-12-26 12:18:27.976',NULL,NULL,NULL,'mock-model',2,100,0,10,NULL,'2026-12-26 12:18:28.055',NULL,0,0,0);
INSERT INTO "turns" VALUES(4,'telegram:1002','message_tool_only','2026-12-26 12:18:28.105',NULL,NULL,NULL,'mock-model',1,0,0,0,NULL,NULL,NULL,0,0,0);
CREATE INDEX ix_deliveries_open ON deliveries (id) WHERE settled_at IS NULL;
CREATE INDEX ix_deliveries_turn_id ON deliveries (turn_id);
CREATE INDEX ix_inbox_handed_at ON inbox (handed_at);
CREATE INDEX ix_inbox_open ON inbox (id) WHERE settled_at IS NULL;
CREATE INDEX ix_inbox_turn_id ON inbox (turn_id);
CREATE INDEX ix_turn_events_turn_id ON turn_events (turn_id);
CREATE INDEX ix_turns_conversation ON turns (conversation);
CREATE INDEX ix_turns_conversation_outcome ON turns (conversation, outcome);
CREATE INDEX ix_turns_open ON turns (id) WHERE ended_at IS NULL;
CREATE INDEX ix_turns_outcome ON turns (outcome);
CREATE INDEX ix_turns_started_at ON turns (started_at);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('inbox',5);
INSERT INTO "sqlite_sequence" VALUES('turns',4);
INSERT INTO "sqlite_sequence" VALUES('deliveries',5);
COMMIT;
