import type { Redis, Result } from 'ioredis';
import type { ByteString } from '../../core/bytes.ts';
import type { Ending, Head, Label } from '../recording.ts';
import { LUA_NOW, PREFIX } from '../../store/redis/link.ts';

/** How often a replica renews each stream that it generates or follows. Everything faster is an optimisation. */
export const TICK_MS = 2000;
/** A stream that has not been renewed for this long has lost its replica. */
export const LOST_MS = 10_000;
/** How long one read counts as following. */
export const PRESENCE_MS = 5000;
/** How long both ends of a followed stream wait for Redis to come back. */
export const OUTAGE_MS = 60_000;
/** However short `resume.keep` is, a stream's last bytes stay this long, for those already following. */
export const LINGER_MS = 5000;

const ENTRIES_PER_READ = 16;
const CHANNEL = `${PREFIX}replica:`;

/** Nudges are only a way to be quick, so a server that forbids them fails no script. */
const NUDGE = `
local function nudge(replica, generation) redis.pcall('PUBLISH', '${CHANNEL}' .. replica, generation) end`;

/** An entry's id is the offset at which its bytes end, and bytes are taken only at the end of those held. */
const WRITE = `${LUA_NOW}${NUDGE}
local stream, events, followers, ticket = unpack(KEYS)
local generation, label, replica, key, head, offset, bytes, total, ending, keep, ttl = unpack(ARGV)
local holder, size, renewed, expires, stop =
  unpack(redis.call('HMGET', stream, 'generation', 'size', 'renewed', 'expires', 'stop'))
if holder ~= generation then
  local expired = expires and tonumber(expires) <= now
  local diedUnheard = not expires and size == '0' and now - renewed > ${LOST_MS}
  if holder and not expired and not diedUnheard then return {-1, 0, 0} end
  redis.call('HSET', stream, 'generation', generation, 'label', label, 'replica', replica)
  redis.call('HDEL', stream, 'head', 'ending', 'expires', 'stop')
  redis.call('DEL', events, followers)
  stop = false
end
size = redis.call('EXISTS', events) == 1 and tonumber(size) or 0
if size == tonumber(offset) then
  size = size + #bytes
  if bytes ~= '' then redis.call('XADD', events, size .. '-0', 'bytes', bytes) end
end
if ending ~= '' and size == tonumber(total) then redis.call('HSET', stream, 'ending', ending, 'expires', now + keep) end
if head ~= '' then redis.call('HSET', stream, 'head', head) end
redis.call('HSET', stream, 'size', size, 'total', total, 'renewed', now)
redis.call('PEXPIRE', stream, ttl)
redis.call('PEXPIRE', events, ttl)
redis.call('SET', ticket, key, 'PX', ttl)
local following = redis.call('ZRANGEBYSCORE', followers, now, '+inf')
for _, follower in ipairs(following) do nudge(follower, generation) end
return {size, #following, stop and 1 or 0}`;

const READ = `${LUA_NOW}${NUDGE}
local stream, events, followers = unpack(KEYS)
local generation, replica, offset = unpack(ARGV)
local holder, owner, renewed, total, head, ending =
  unpack(redis.call('HMGET', stream, 'generation', 'replica', 'renewed', 'total', 'head', 'ending'))
if holder ~= generation then return holder and 1 or 0 end
if not ending then
  local known = tonumber(redis.call('ZSCORE', followers, replica) or 0) > now
  redis.pcall('ZADD', followers, now + ${PRESENCE_MS}, replica)
  redis.call('PEXPIRE', followers, ${PRESENCE_MS})
  if not known then nudge(owner, generation) end
end
local entries = redis.call('XRANGE', events, offset .. '-1', '+', 'COUNT', ${ENTRIES_PER_READ})
return {now - renewed, tonumber(total), head or '', ending or '', entries}`;

const FIND = `${LUA_NOW}${NUDGE}
local label, expires, owner, generation =
  unpack(redis.call('HMGET', KEYS[1], 'label', 'expires', 'replica', 'generation'))
if not label or (expires and tonumber(expires) <= now) then return '' end
if ARGV[1] == 'stop' and not expires then
  redis.call('HSET', KEYS[1], 'stop', 1)
  nudge(owner, generation)
end
return label`;

type Entry = [id: Buffer, fields: [name: Buffer, bytes: Buffer]];
type ReadReply = 0 | 1 | [age: number, total: number, head: Buffer, ending: Buffer, entries: Entry[]];

declare module 'ioredis' {
  interface RedisCommander<Context> {
    writeStream(...keysAndArguments: (string | number | Buffer)[]): Result<[number, number, number], Context>;
    readStreamBuffer(...keysAndArguments: (string | number)[]): Result<ReadReply, Context>;
    findStream(key: string, action: 'find' | 'stop'): Result<string, Context>;
  }
}

export interface Batch {
  head: Head | undefined;
  offset: number;
  bytes: ByteString;
  /** How many bytes the writer has in all. */
  total: number;
  /** Only on the last batch. */
  ending: Ending | undefined;
  /** How long the stream can be found after its end. */
  keep: number;
}

/** `size` is what Redis holds now. If the batch did not begin where Redis's bytes ended, it was not taken. */
export type Receipt = { size: number; isFollowed: boolean; mustStop: boolean } | 'taken';

export interface Page {
  /** Since the generating replica last wrote. */
  age: number;
  total: number;
  head: Head | undefined;
  ending: Ending | undefined;
  /** What follows the offset that was asked for, with no gap. */
  pieces: ByteString[];
}

/** How streams are laid out in Redis. docs/resume.md lists the keys. */
export class Archive {
  /** On this channel the replica hears the generation of any stream that needs its attention. */
  readonly channel: string;
  private readonly redis: Redis;
  private readonly replica: string;

  constructor(redis: Redis, replica: string) {
    this.redis = redis;
    this.replica = replica;
    this.channel = CHANNEL + replica;
    redis.defineCommand('writeStream', { numberOfKeys: 4, lua: WRITE });
    redis.defineCommand('readStream', { numberOfKeys: 3, lua: READ });
    redis.defineCommand('findStream', { numberOfKeys: 1, lua: FIND });
  }

  /** Claims the key, renews the claim and adds bytes, all in one step. */
  async write(label: Label, { head, offset, bytes, total, ending, keep }: Batch): Promise<Receipt> {
    const ttl = Math.ceil(keep) + (ending ? LINGER_MS : LOST_MS + LINGER_MS);
    const [size, followers, stop] = await this.redis.writeStream(
      ...keysOf(label.key),
      ticketKeyOf(label.ticketKey),
      label.generation,
      JSON.stringify(label),
      this.replica,
      label.key,
      head ? JSON.stringify(head) : '',
      offset,
      Buffer.from(bytes, 'latin1'),
      total,
      ending ?? '',
      Math.floor(keep),
      ttl,
    );
    return size < 0 ? 'taken' : { size, isFollowed: followers > 0, mustStop: stop === 1 };
  }

  /** Reading also tells the generating replica that the stream is followed. */
  async read({ key, generation }: Label, offset: number): Promise<Page | 'missing' | 'replaced'> {
    const reply = await this.redis.readStreamBuffer(...keysOf(key), generation, this.replica, offset);
    if (typeof reply === 'number') return reply === 0 ? 'missing' : 'replaced';
    const [age, total, head, ending, entries] = reply;
    const pieces: ByteString[] = [];
    let reached = offset;
    for (const [id, [, bytes]] of entries) {
      const end = Number.parseInt(id.toString());
      // A stream that was sent again after an outage is divided differently, so an entry may overlap what we have.
      const overlap = reached - (end - bytes.length);
      if (overlap < 0) break;
      pieces.push(bytes.toString('latin1', overlap));
      reached = end;
    }
    return {
      age,
      total,
      head: head.length > 0 ? (JSON.parse(head.toString()) as Head) : undefined,
      ending: ending.length > 0 ? (ending.toString() as Ending) : undefined,
      pieces,
    };
  }

  async find(key: string): Promise<Label | null> {
    const label = await this.redis.findStream(keysOf(key)[0], 'find');
    return label === '' ? null : (JSON.parse(label) as Label);
  }

  async findByTicket(ticketKey: string): Promise<Label | null> {
    const key = await this.redis.get(ticketKeyOf(ticketKey));
    const label = key === null ? null : await this.find(key);
    return label?.ticketKey === ticketKey ? label : null;
  }

  async stop(key: string): Promise<boolean> {
    return (await this.redis.findStream(keysOf(key)[0], 'stop')) !== '';
  }
}

function keysOf(key: string): [stream: string, events: string, followers: string] {
  return [`${PREFIX}stream:${key}`, `${PREFIX}events:${key}`, `${PREFIX}followers:${key}`];
}

function ticketKeyOf(ticketKey: string): string {
  return `${PREFIX}ticket:${ticketKey}`;
}
