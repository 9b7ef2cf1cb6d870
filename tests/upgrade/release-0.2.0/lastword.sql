-- Written by release 0.2.0, which was then cut off. Only the workspace's path was changed.
-- Ann, the owner, has a job and a turn that is open after "Half way". Bob's final waits out a flood
-- wait. Ann has made Gus a guest, removed Cy, invited Nia and allowed a group. An invitation for a
-- guest, with the code abc8ddb52e1fd38a743725c76defd220, is unused. Last of all, she removed Nia.
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO alembic_version VALUES('0002');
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
	switches JSON DEFAULT '[]' NOT NULL, agent VARCHAR, chosen_agent VARCHAR, moves JSON DEFAULT '[]' NOT NULL, default_model VARCHAR, context JSON,
	PRIMARY KEY (id)
);
INSERT INTO conversations VALUES('telegram:1001',400,40,'01a2caf4-88b9-7d53-9d98-d2d0265a8d9b','3f577c5530235bbd',0,NULL,NULL,NULL,NULL,'[]','[]','codex',NULL,'[]','mock-model','{"tokens": 110, "window": 258400}');
INSERT INTO conversations VALUES('telegram:7001',0,0,NULL,NULL,0,NULL,NULL,NULL,NULL,'[]','[]',NULL,NULL,'[]',NULL,'null');
INSERT INTO conversations VALUES('telegram:1003',0,0,NULL,NULL,0,NULL,NULL,NULL,NULL,'[]','[]',NULL,NULL,'[]',NULL,'null');
INSERT INTO conversations VALUES('telegram:-1001000000002',0,0,NULL,NULL,0,NULL,NULL,NULL,NULL,'[]','[]',NULL,NULL,'[]',NULL,'null');
INSERT INTO conversations VALUES('telegram:1002',0,0,'01a2caf4-93a2-70f1-87d4-a726df18e84b','3f577c5530235bbd',0,NULL,NULL,NULL,NULL,'[]','[]','codex',NULL,'[]','mock-model','null');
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
, restored BOOLEAN DEFAULT '0' NOT NULL);
INSERT INTO deliveries VALUES(1,1,'telegram:1001','final','send','It is 4242.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "It is 4242."}]','["2"]','confirmed',1,0,NULL,'[1]','explicit_final','2026-12-31 07:15:53.652','2026-12-31 07:15:53.683','2026-12-31 07:15:53.683',NULL,0);
INSERT INTO deliveries VALUES(2,2,'telegram:1001','final','send','Noted.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Noted."}]','["4"]','confirmed',1,0,NULL,'[2]','explicit_final','2026-12-31 07:15:54.757','2026-12-31 07:15:54.767','2026-12-31 07:15:54.767',NULL,0);
INSERT INTO deliveries VALUES(3,NULL,'telegram:1001','notice','send','Whoever opens that link first becomes a member. It works once, for a day.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Whoever opens that link first becomes a member. It works once, for a day."}]','["7"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:15:55.040','2026-12-31 07:15:55.061','2026-12-31 07:15:55.061',NULL,0);
INSERT INTO deliveries VALUES(4,NULL,'telegram:1001','notice','send','Nia (telegram:7001) opened your invitation, and is now a member. See /people.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Nia (telegram:7001) opened your invitation, and is now a member. See /people."}]','["8"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:15:55.089','2026-12-31 07:15:55.116','2026-12-31 07:15:55.116',NULL,0);
INSERT INTO deliveries VALUES(5,NULL,'telegram:7001','notice','send','I am a Codex agent, at work in `/srv/bot/workspace`. Send me a task, a screenshot, a file or a voice note.

/help: List the commands and skills
/new: Start a fresh conversation
/resume: Go on with an earlier conversation
/stop: Stop the work under way
/status: What is going on
/jobs: List or cancel jobs and background commands
/last: Send the last answer again
/model: Show or choose the model and effort
/agent: Show or choose the agent
/review: Review what is not committed, or what you name
/compact: Shorten the model''s memory of this conversation
/usage: Tokens used, and the account''s limits','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "I am a Codex agent, at work in /srv/bot/workspace. Send me a task, a screenshot, a file or a voice note.\n\n/help: List the commands and skills\n/new: Start a fresh conversation\n/resume: Go on with an earlier conversation\n/stop: Stop the work under way\n/status: What is going on\n/jobs: List or cancel jobs and background commands\n/last: Send the last answer again\n/model: Show or choose the model and effort\n/agent: Show or choose the agent\n/review: Review what is not committed, or what you name\n/compact: Shorten the model''s memory of this conversation\n/usage: Tokens used, and the account''s limits", "entities": [{"type": "code", "offset": 31, "length": 30}], "plain": "I am a Codex agent, at work in `/srv/bot/workspace`. Send me a task, a screenshot, a file or a voice note.\n\n/help: List the commands and skills\n/new: Start a fresh conversation\n/resume: Go on with an earlier conversation\n/stop: Stop the work under way\n/status: What is going on\n/jobs: List or cancel jobs and background commands\n/last: Send the last answer again\n/model: Show or choose the model and effort\n/agent: Show or choose the agent\n/review: Review what is not committed, or what you name\n/compact: Shorten the model''s memory of this conversation\n/usage: Tokens used, and the account''s limits"}]','["2"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:15:55.105','2026-12-31 07:15:55.124','2026-12-31 07:15:55.124',NULL,0);
INSERT INTO deliveries VALUES(6,NULL,'telegram:1003','notice','send','Idle.
Workspace: `/srv/bot/workspace`
Model: mock-model, Codex''s default','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Idle.\nWorkspace: /srv/bot/workspace\nModel: mock-model, Codex''s default", "entities": [{"type": "code", "offset": 17, "length": 30}], "plain": "Idle.\nWorkspace: `/srv/bot/workspace`\nModel: mock-model, Codex''s default"}]','["2"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:15:55.171','2026-12-31 07:15:55.192','2026-12-31 07:15:55.192',NULL,0);
INSERT INTO deliveries VALUES(7,NULL,'telegram:-1001000000002','notice','send','This group is allowed. I answer only the people that /people lists.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "This group is allowed. I answer only the people that /people lists."}]','["2"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:15:55.239','2026-12-31 07:15:55.260','2026-12-31 07:15:55.260',NULL,0);
INSERT INTO deliveries VALUES(8,NULL,'telegram:1001','notice','send','Gus (telegram:1003): guest, from now on.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Gus (telegram:1003): guest, from now on."}]','["10"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:15:55.298','2026-12-31 07:15:58.660','2026-12-31 07:15:58.660',NULL,0);
INSERT INTO deliveries VALUES(9,NULL,'telegram:1001','notice','send','telegram:1004 is removed.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "telegram:1004 is removed."}]','["12"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:15:58.690','2026-12-31 07:15:59.774','2026-12-31 07:15:59.774',NULL,0);
INSERT INTO deliveries VALUES(10,NULL,'telegram:1001','notice','send','Whoever opens that link first becomes a guest. It works once, for a day.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Whoever opens that link first becomes a guest. It works once, for a day."}]','["15"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:16:00.822','2026-12-31 07:16:00.833','2026-12-31 07:16:00.833',NULL,0);
INSERT INTO deliveries VALUES(11,3,'telegram:1001','progress','send','Half way','{"files": [], "reply_to": null, "buttons": [], "silent": true}','[{"do": "text", "text": "Half way", "silent": true}]','["17"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:16:01.134','2026-12-31 07:16:01.144','2026-12-31 07:16:01.144',NULL,0);
INSERT INTO deliveries VALUES(12,4,'telegram:1002','final','send','The answer for Bob.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "The answer for Bob."}]','[]','pending',1,0,NULL,'[11]','explicit_final','2026-12-31 07:16:01.664',NULL,NULL,'Telegram asks for a wait of 30 s',0);
INSERT INTO deliveries VALUES(13,NULL,'telegram:1001','notice','send','Nia (telegram:7001) is removed.','{"files": [], "reply_to": null, "buttons": [], "silent": false}','[{"do": "text", "text": "Nia (telegram:7001) is removed."}]','["19"]','confirmed',1,0,NULL,'[]',NULL,'2026-12-31 07:16:01.912','2026-12-31 07:16:03.684','2026-12-31 07:16:03.684',NULL,0);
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
	reply_id INTEGER, job INTEGER, person VARCHAR, workspace VARCHAR, dropped VARCHAR, restored BOOLEAN DEFAULT '0' NOT NULL,
	UNIQUE ("key")
);
INSERT INTO inbox VALUES(1,'telegram:7000000001:1000:1001:1','telegram:1001','telegram','message','Ann','What is the number?',1,'{"message_id": "1", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": "Thu 31 Dec 2026, 07:15 UTC", "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:15:52.574','2026-12-31 07:15:52.589','2026-12-31 07:15:53.791',1,NULL,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(2,'telegram:7000000001:1001:1001:3','telegram:1001','telegram','message','Ann','Remind me of tea',1,'{"message_id": "3", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": "Thu 31 Dec 2026, 07:15 UTC", "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:15:53.844','2026-12-31 07:15:53.852','2026-12-31 07:15:54.986',2,NULL,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(3,'telegram:7000000001:1002:1001:5','telegram:1001','telegram','command','Ann','invite',1,'{"message_id": "5", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:15:55.021',NULL,'2026-12-31 07:15:55.040',NULL,3,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(4,'telegram:7000000001:1003:7001:1','telegram:7001','telegram','command','Nia','start',1,'{"message_id": "1", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "7001", "sender_id": "7001"}}','2026-12-31 07:15:55.089',NULL,'2026-12-31 07:15:55.105',NULL,5,NULL,'telegram:7001',NULL,NULL,0);
INSERT INTO inbox VALUES(5,'telegram:7000000001:1004:1003:1','telegram:1003','telegram','command','Gus','status',1,'{"message_id": "1", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1003", "sender_id": "1003"}}','2026-12-31 07:15:55.151',NULL,'2026-12-31 07:15:55.171',NULL,6,NULL,'telegram:1003',NULL,NULL,0);
INSERT INTO inbox VALUES(6,'telegram:7000000001:1005:-1001000000002:1','telegram:-1001000000002','telegram','command','Ann','allow',1,'{"message_id": "1", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "-1001000000002", "sender_id": "1001", "chat_title": "Team"}}','2026-12-31 07:15:55.231',NULL,'2026-12-31 07:15:55.239',NULL,7,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(7,'telegram:7000000001:1006:1001:9','telegram:1001','telegram','command','Ann','people telegram:1003 guest',1,'{"message_id": "9", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:15:55.280',NULL,'2026-12-31 07:15:55.298',NULL,8,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(8,'telegram:7000000001:1007:1001:11','telegram:1001','telegram','command','Ann','people telegram:1004 remove',1,'{"message_id": "11", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:15:58.682',NULL,'2026-12-31 07:15:58.690',NULL,9,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(9,'telegram:7000000001:1008:1001:13','telegram:1001','telegram','command','Ann','invite guest',1,'{"message_id": "13", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:15:59.808',NULL,'2026-12-31 07:16:00.822',NULL,10,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(10,'telegram:7000000001:1009:1001:16','telegram:1001','telegram','message','Ann','Do the work',1,'{"message_id": "16", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": "Thu 31 Dec 2026, 07:16 UTC", "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:16:00.846','2026-12-31 07:16:00.850',NULL,3,NULL,NULL,'telegram:1001',NULL,NULL,0);
INSERT INTO inbox VALUES(11,'telegram:7000000001:1010:1002:1','telegram:1002','telegram','message','Bob','Hello from Bob',1,'{"message_id": "1", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": "Thu 31 Dec 2026, 07:16 UTC", "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1002", "sender_id": "1002"}}','2026-12-31 07:16:01.291','2026-12-31 07:16:01.296',NULL,4,NULL,NULL,'telegram:1002',NULL,NULL,0);
INSERT INTO inbox VALUES(12,'telegram:7000000001:1011:1001:18','telegram:1001','telegram','command','Ann','people telegram:7001 remove',1,'{"message_id": "18", "press_id": null, "quote": null, "attachments": [], "gather_s": 0, "edited": false, "received": null, "continues": false, "unknown_command": null, "skill": null, "review": null, "meta": {"chat_id": "1001", "sender_id": "1001"}}','2026-12-31 07:16:01.838',NULL,'2026-12-31 07:16:01.912',NULL,13,NULL,'telegram:1001',NULL,NULL,0);
CREATE TABLE memos (
	"key" VARCHAR NOT NULL,
	value VARCHAR NOT NULL,
	PRIMARY KEY ("key")
);
INSERT INTO memos VALUES('outbox:salt','"986ee3769ad2"');
INSERT INTO memos VALUES('telegram:seen:1001:0','"1:389723901:1000 3:2920560254:1001 5:308951559:1002 9:2492798019:1006 11:1587764962:1007 13:4128068942:1008 16:1298772405:1009 18:4211719757:1011"');
INSERT INTO memos VALUES('access:seen:telegram:1001','{"name": "Ann", "chat": "telegram:1001"}');
INSERT INTO memos VALUES('access:person:telegram:7001','{"role": null, "at": 1798701361.9106808, "chat": "telegram:7001", "listed": false, "named": null}');
INSERT INTO memos VALUES('telegram:seen:7001:0','"1:323116853:1003"');
INSERT INTO memos VALUES('access:seen:telegram:7001','{"name": "Nia", "chat": "telegram:7001"}');
INSERT INTO memos VALUES('telegram:seen:1003:0','"1:509657930:1004"');
INSERT INTO memos VALUES('access:seen:telegram:1003','{"name": "Gus", "chat": "telegram:1003"}');
INSERT INTO memos VALUES('access:group:telegram:-1001000000002','{"allowed": true, "listed": false, "name": "Team"}');
INSERT INTO memos VALUES('telegram:seen:-1001000000002:0','"1:1252750038:1005"');
INSERT INTO memos VALUES('access:person:telegram:1003','{"role": "guest", "at": 1798701355.2976556, "chat": "telegram:1003", "listed": true, "named": null}');
INSERT INTO memos VALUES('access:person:telegram:1004','{"role": null, "at": 1798701358.6900473, "chat": "telegram:1004", "listed": true, "named": null}');
INSERT INTO memos VALUES('access:invitation:d76278e13c19dd48c4ad7b4f5336b0378d05a726070f3b2da5e69f1839b82a62','{"role": "guest", "by": "telegram:1001", "chat": "telegram:1001", "at": 1798701359.8116055}');
INSERT INTO memos VALUES('telegram:seen:1002:0','"1:62587546:1010"');
INSERT INTO memos VALUES('access:seen:telegram:1002','{"name": "Bob", "chat": "telegram:1002"}');
INSERT INTO memos VALUES('flood:telegram:1002','1798701391.674347');
INSERT INTO memos VALUES('flood length:telegram:1002','30.0');
CREATE TABLE turn_events (
	id INTEGER NOT NULL,
	turn_id INTEGER NOT NULL,
	at VARCHAR NOT NULL,
	kind VARCHAR NOT NULL,
	data JSON NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO turn_events VALUES(1,1,'2026-12-31 07:15:52.590','turn.input','{"inbox_id": 1, "how": "start"}');
INSERT INTO turn_events VALUES(2,1,'2026-12-31 07:15:52.593','agent.run','{"reason": "start"}');
INSERT INTO turn_events VALUES(3,1,'2026-12-31 07:15:53.548','model.request','{}');
INSERT INTO turn_events VALUES(4,1,'2026-12-31 07:15:53.651','tool.call','{"call": "call_1", "namespace": "chat", "name": "message", "arguments": {"text": "It is 4242.", "final": true}}');
INSERT INTO turn_events VALUES(5,1,'2026-12-31 07:15:53.682','send.attempt','{"delivery_id": 1, "part": 0, "repeat": false, "took_s": 0.015, "digest": "1ad5aeded1ffc3b1", "result": "confirmed", "message_id": "2"}');
INSERT INTO turn_events VALUES(6,1,'2026-12-31 07:15:53.684','turn.dynamic_tool_terminal_release','{"released_by": "explicit_final"}');
INSERT INTO turn_events VALUES(7,1,'2026-12-31 07:15:53.684','tool.result','{"call": "call_1", "ok": true, "invalid": false, "text": "Delivered (message_id 2). The turn is over."}');
INSERT INTO turn_events VALUES(8,1,'2026-12-31 07:15:53.767','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO turn_events VALUES(9,1,'2026-12-31 07:15:53.792','turn.ended','{"outcome": "answered", "released_by": "explicit_final", "error": null}');
INSERT INTO turn_events VALUES(10,2,'2026-12-31 07:15:53.852','turn.input','{"inbox_id": 2, "how": "start"}');
INSERT INTO turn_events VALUES(11,2,'2026-12-31 07:15:53.852','agent.run','{"reason": "start"}');
INSERT INTO turn_events VALUES(12,2,'2026-12-31 07:15:54.357','model.request','{}');
INSERT INTO turn_events VALUES(13,2,'2026-12-31 07:15:54.468','tool.call','{"call": "call_3", "namespace": "chat", "name": "schedule", "arguments": {"action": "add", "prompt": "Tea", "in_s": 600}}');
INSERT INTO turn_events VALUES(14,2,'2026-12-31 07:15:54.496','tool.result','{"call": "call_3", "ok": true, "invalid": false, "text": "Job 1 is saved. It is due Thu 31 Dec 2026, 07:25 UTC (in 10 min)."}');
INSERT INTO turn_events VALUES(15,2,'2026-12-31 07:15:54.560','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO turn_events VALUES(16,2,'2026-12-31 07:15:54.609','model.request','{}');
INSERT INTO turn_events VALUES(17,2,'2026-12-31 07:15:54.756','tool.call','{"call": "call_5", "namespace": "chat", "name": "message", "arguments": {"text": "Noted.", "final": true}}');
INSERT INTO turn_events VALUES(18,2,'2026-12-31 07:15:54.767','send.attempt','{"delivery_id": 2, "part": 0, "repeat": false, "took_s": 0.002, "digest": "9372763cd7eafdab", "result": "confirmed", "message_id": "4"}');
INSERT INTO turn_events VALUES(19,2,'2026-12-31 07:15:54.768','turn.dynamic_tool_terminal_release','{"released_by": "explicit_final"}');
INSERT INTO turn_events VALUES(20,2,'2026-12-31 07:15:54.768','tool.result','{"call": "call_5", "ok": true, "invalid": false, "text": "Delivered (message_id 4). The turn is over."}');
INSERT INTO turn_events VALUES(21,2,'2026-12-31 07:15:54.868','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO turn_events VALUES(22,2,'2026-12-31 07:15:54.986','turn.ended','{"outcome": "answered", "released_by": "explicit_final", "error": null}');
INSERT INTO turn_events VALUES(23,3,'2026-12-31 07:16:00.850','turn.input','{"inbox_id": 10, "how": "start"}');
INSERT INTO turn_events VALUES(24,3,'2026-12-31 07:16:00.850','agent.run','{"reason": "start"}');
INSERT INTO turn_events VALUES(25,3,'2026-12-31 07:16:01.060','model.request','{}');
INSERT INTO turn_events VALUES(26,3,'2026-12-31 07:16:01.134','tool.call','{"call": "call_7", "namespace": "chat", "name": "message", "arguments": {"text": "Half way", "final": false}}');
INSERT INTO turn_events VALUES(27,3,'2026-12-31 07:16:01.144','send.attempt','{"delivery_id": 11, "part": 0, "repeat": false, "took_s": 0.002, "digest": "8a09054c03054ee7", "result": "confirmed", "message_id": "17"}');
INSERT INTO turn_events VALUES(28,3,'2026-12-31 07:16:01.144','tool.result','{"call": "call_7", "ok": true, "invalid": false, "text": "Delivered (message_id 17). The turn goes on."}');
INSERT INTO turn_events VALUES(29,3,'2026-12-31 07:16:01.181','model.usage','{"input_tokens": 100, "cached_input_tokens": 0, "output_tokens": 10}');
INSERT INTO turn_events VALUES(30,3,'2026-12-31 07:16:01.223','model.request','{}');
INSERT INTO turn_events VALUES(31,4,'2026-12-31 07:16:01.296','turn.input','{"inbox_id": 11, "how": "start"}');
INSERT INTO turn_events VALUES(32,4,'2026-12-31 07:16:01.296','agent.run','{"reason": "start"}');
INSERT INTO turn_events VALUES(33,4,'2026-12-31 07:16:01.591','model.request','{}');
INSERT INTO turn_events VALUES(34,4,'2026-12-31 07:16:01.664','tool.call','{"call": "call_9", "namespace": "chat", "name": "message", "arguments": {"text": "The answer for Bob.", "final": true}}');
INSERT INTO turn_events VALUES(35,4,'2026-12-31 07:16:01.674','send.attempt','{"delivery_id": 12, "part": 0, "repeat": false, "took_s": 0.001, "digest": "f878a6f23314a90f", "result": "flood_wait", "reason": "Telegram asks for a wait of 30 s", "wait_s": 30.0}');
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
, agent VARCHAR, workspace VARCHAR, worker VARCHAR, tries INTEGER DEFAULT '0' NOT NULL, first_turn INTEGER);
INSERT INTO turns VALUES(1,'telegram:1001','message_tool_only','2026-12-31 07:15:52.588','2026-12-31 07:15:53.792','answered','explicit_final','mock-model',1,100,0,10,NULL,'2026-12-31 07:15:53.683','2026-12-31 07:15:53.683',0,0,0,'codex','/srv/bot/workspace',NULL,1,0);
INSERT INTO turns VALUES(2,'telegram:1001','message_tool_only','2026-12-31 07:15:53.851','2026-12-31 07:15:54.986','answered','explicit_final','mock-model',2,200,0,20,NULL,'2026-12-31 07:15:54.767','2026-12-31 07:15:54.768',0,0,0,'codex','/srv/bot/workspace',NULL,1,0);
INSERT INTO turns VALUES(3,'telegram:1001','message_tool_only','2026-12-31 07:16:00.850',NULL,NULL,NULL,'mock-model',2,100,0,10,NULL,'2026-12-31 07:16:01.144',NULL,0,0,0,'codex','/srv/bot/workspace',NULL,1,0);
INSERT INTO turns VALUES(4,'telegram:1002','message_tool_only','2026-12-31 07:16:01.296',NULL,NULL,NULL,'mock-model',1,0,0,0,NULL,NULL,NULL,0,0,0,'codex','/srv/bot/workspace',NULL,1,0);
CREATE TABLE jobs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	conversation VARCHAR NOT NULL,
	turn_id INTEGER NOT NULL,
	person VARCHAR,
	sender VARCHAR,
	workspace VARCHAR NOT NULL,
	prompt VARCHAR NOT NULL,
	rule VARCHAR NOT NULL,
	cron VARCHAR,
	chain INTEGER NOT NULL,
	created_at VARCHAR NOT NULL,
	due_at VARCHAR NOT NULL,
	counted_at VARCHAR NOT NULL,
	fired INTEGER DEFAULT '0' NOT NULL,
	ended_at VARCHAR,
	outcome VARCHAR,
	restored BOOLEAN DEFAULT '0' NOT NULL
);
INSERT INTO jobs VALUES(1,'telegram:1001',2,'telegram:1001','Ann','/srv/bot/workspace','Tea','in_s 600',NULL,0,'2026-12-31 07:15:54.492','2026-12-31 07:25:54.492','2026-12-31 07:15:54.492',0,NULL,NULL,0);
CREATE TABLE background_commands (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT,
	conversation VARCHAR NOT NULL,
	turn_id INTEGER,
	person VARCHAR,
	sender VARCHAR,
	agent VARCHAR NOT NULL,
	step VARCHAR NOT NULL,
	command VARCHAR NOT NULL,
	created_at VARCHAR NOT NULL,
	ended_at VARCHAR,
	outcome VARCHAR,
	restored BOOLEAN DEFAULT '0' NOT NULL
);
CREATE TABLE approvals (
	id INTEGER NOT NULL,
	token VARCHAR NOT NULL,
	turn_id INTEGER NOT NULL,
	conversation VARCHAR NOT NULL,
	what VARCHAR NOT NULL,
	asked_at VARCHAR NOT NULL,
	asked_by VARCHAR,
	asker VARCHAR,
	verdict VARCHAR,
	decided_at VARCHAR,
	decided_by VARCHAR,
	decider VARCHAR,
	PRIMARY KEY (id),
	UNIQUE (token)
);
CREATE TABLE spending (
	day VARCHAR NOT NULL,
	person VARCHAR NOT NULL,
	name VARCHAR,
	input_tokens INTEGER DEFAULT '0' NOT NULL,
	cached_input_tokens INTEGER DEFAULT '0' NOT NULL,
	output_tokens INTEGER DEFAULT '0' NOT NULL,
	PRIMARY KEY (day, person)
);
INSERT INTO spending VALUES('2026-12-31','telegram:1001','Ann',400,0,40);
CREATE TABLE earlier_conversations (
	conversation VARCHAR NOT NULL,
	first_turn INTEGER NOT NULL,
	project VARCHAR,
	agent VARCHAR,
	thread VARCHAR,
	fingerprint VARCHAR,
	note VARCHAR,
	PRIMARY KEY (conversation, first_turn)
);
CREATE VIRTUAL TABLE search_index
        USING fts5(text, tokenize = 'trigram case_sensitive 1', detail = none, columnsize = 0);
CREATE VIRTUAL TABLE search_terms USING fts5vocab(search_index, instance);
CREATE TABLE search_queue (
	entry INTEGER NOT NULL,
	PRIMARY KEY (entry)
);
INSERT INTO search_queue VALUES(-12);
INSERT INTO search_queue VALUES(-11);
INSERT INTO search_queue VALUES(-10);
INSERT INTO search_queue VALUES(-9);
INSERT INTO search_queue VALUES(-8);
INSERT INTO search_queue VALUES(-7);
INSERT INTO search_queue VALUES(-6);
INSERT INTO search_queue VALUES(-5);
INSERT INTO search_queue VALUES(-4);
INSERT INTO search_queue VALUES(-3);
INSERT INTO search_queue VALUES(-2);
INSERT INTO search_queue VALUES(-1);
INSERT INTO search_queue VALUES(1);
INSERT INTO search_queue VALUES(2);
INSERT INTO search_queue VALUES(3);
INSERT INTO search_queue VALUES(4);
DELETE FROM sqlite_sequence;
INSERT INTO sqlite_sequence VALUES('inbox',12);
INSERT INTO sqlite_sequence VALUES('turns',4);
INSERT INTO sqlite_sequence VALUES('deliveries',13);
INSERT INTO sqlite_sequence VALUES('jobs',1);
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
CREATE INDEX ix_jobs_turn_id ON jobs (turn_id);
CREATE INDEX ix_jobs_open ON jobs (id) WHERE ended_at IS NULL;
CREATE INDEX ix_background_commands_open ON background_commands (id) WHERE ended_at IS NULL;
CREATE INDEX ix_approvals_turn_id ON approvals (turn_id);
CREATE INDEX ix_turns_first_turn ON turns (first_turn, conversation);
CREATE TRIGGER search_turns_insert AFTER INSERT ON turns BEGIN INSERT INTO search_queue SELECT new.id WHERE new.id NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_turns_update AFTER UPDATE OF error ON turns BEGIN INSERT INTO search_queue SELECT new.id WHERE new.id NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_turns_delete AFTER DELETE ON turns BEGIN INSERT INTO search_queue SELECT old.id WHERE old.id NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_inbox_insert AFTER INSERT ON inbox BEGIN INSERT INTO search_queue SELECT coalesce(new.turn_id, -new.id) WHERE coalesce(new.turn_id, -new.id) NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_inbox_update AFTER UPDATE OF text, details, turn_id, reply_id, dropped ON inbox BEGIN INSERT INTO search_queue SELECT coalesce(old.turn_id, -old.id) WHERE coalesce(old.turn_id, -old.id) NOT NULL ON CONFLICT DO NOTHING; INSERT INTO search_queue SELECT coalesce(new.turn_id, -new.id) WHERE coalesce(new.turn_id, -new.id) NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_inbox_delete AFTER DELETE ON inbox BEGIN INSERT INTO search_queue SELECT coalesce(old.turn_id, -old.id) WHERE coalesce(old.turn_id, -old.id) NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_deliveries_insert AFTER INSERT ON deliveries BEGIN INSERT INTO search_queue SELECT new.turn_id WHERE new.turn_id NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_deliveries_update AFTER UPDATE OF text, error ON deliveries BEGIN INSERT INTO search_queue SELECT new.turn_id WHERE new.turn_id NOT NULL ON CONFLICT DO NOTHING; END;
CREATE TRIGGER search_deliveries_delete AFTER DELETE ON deliveries BEGIN INSERT INTO search_queue SELECT old.turn_id WHERE old.turn_id NOT NULL ON CONFLICT DO NOTHING; END;
COMMIT;
