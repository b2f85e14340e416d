import { randomUUID } from 'node:crypto';
import type { Result } from 'ioredis';
import type { ByteString } from '../../core/bytes.ts';
import type { Ending, Head, Label } from '../recording.ts';
import { LUA_NOW, PREFIX, type RedisConnection } from '../../store/redis.ts';

/** A stream that has not been renewed for this long has lost its replica. */
export const LOST_MS = 10_000;
/** How long one read counts as following. */
export const PRESENCE_MS = 5000;
/** However short `resume.keep` is, a stream's last bytes stay this long, for those already following. */
export const LINGER_MS = 5000;

const ENTRIES_PER_READ = 16;
const TICKET = `${PREFIX}ticket:`;
const CHANNEL = `${PREFIX}replica:`;

/** Tells a replica to look at a stream before its next tick. `pcall`, since an ACL may forbid publishing. */
const NOTIFY = `
local function notify(replica, generation) redis.pcall('PUBLISH', '${CHANNEL}' .. replica, generation) end`;

/** An entry's id is the offset at which its bytes end. Bytes are taken only if they begin where those held end. */
const WRITE = `${LUA_NOW}${NOTIFY}
local stream, events, followers, ticket = unpack(KEYS)
local generation, label, replica, key, head, offset, bytes, total, ending, keep, ttl = unpack(ARGV)
local holder, size, renewed, expires, stop =
  unpack(redis.call('HMGET', stream, 'generation', 'size', 'renewed', 'expires', 'stop'))
if holder ~= generation then
  local expired = expires and tonumber(expires) <= now
  local diedEmpty = not expires and size == '0' and now - renewed > ${LOST_MS}
  if holder and not expired and not diedEmpty then return {-1, 0, 0} end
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
for _, follower in ipairs(following) do notify(follower, generation) end
return {size, #following, stop and 1 or 0}`;

const READ = `${LUA_NOW}${NOTIFY}
local stream, events, followers = unpack(KEYS)
local generation, replica, offset = unpack(ARGV)
local holder, owner, renewed, total, head, ending =
  unpack(redis.call('HMGET', stream, 'generation', 'replica', 'renewed', 'total', 'head', 'ending'))
if holder ~= generation then return holder and 1 or 0 end
if not ending then
  local known = tonumber(redis.call('ZSCORE', followers, replica) or 0) > now
  redis.pcall('ZADD', followers, now + ${PRESENCE_MS}, replica)
  redis.call('PEXPIRE', followers, ${PRESENCE_MS})
  if not known then notify(owner, generation) end
end
local entries = redis.call('XRANGE', events, offset .. '-1', '+', 'COUNT', ${ENTRIES_PER_READ})
return {now - renewed, tonumber(total), head or '', ending or '', entries}`;

const FIND = `${LUA_NOW}${NOTIFY}
local label, expires, owner, generation =
  unpack(redis.call('HMGET', KEYS[1], 'label', 'expires', 'replica', 'generation'))
if not label or (expires and tonumber(expires) <= now) then return '' end
if ARGV[1] == 'stop' and not expires then
  redis.call('HSET', KEYS[1], 'stop', 1)
  notify(owner, generation)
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
  head?: Head;
  offset: number;
  bytes: ByteString;
  /** How many bytes the writer has in all. */
  total: number;
  /** Only on the last batch. */
  ending?: Ending;
  /** How long the stream can be found after its end. */
  keep: number;
}

export interface Receipt {
  /** How many bytes Redis holds now. */
  size: number;
  /** That is fewer than the batch's `total`. */
  isBehind: boolean;
  hasEnded: boolean;
  isFollowed: boolean;
  mustStop: boolean;
}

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
export class Layout {
  readonly redis: RedisConnection;
  private readonly replica = randomUUID();
  /** On this channel the replica hears the generation of any stream that it should look at. */
  readonly channel = CHANNEL + this.replica;

  constructor(redis: RedisConnection) {
    this.redis = redis;
    redis.client.defineCommand('writeStream', { numberOfKeys: 4, lua: WRITE });
    redis.client.defineCommand('readStream', { numberOfKeys: 3, lua: READ });
    redis.client.defineCommand('findStream', { numberOfKeys: 1, lua: FIND });
  }

  /** Claims the key, renews the claim and adds bytes, all in one step. `taken` means that another answer has the key. */
  async write(label: Label, { head, offset, bytes, total, ending, keep }: Batch): Promise<Receipt | 'taken'> {
    const ttl = Math.ceil(keep) + (ending ? LINGER_MS : LOST_MS + LINGER_MS);
    const [size, followers, stop] = await this.redis.client.writeStream(
      ...keysOf(label.key),
      TICKET + label.ticketKey,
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
    if (size < 0) return 'taken';
    const hasEnded = ending !== undefined && size === total;
    return { size, isBehind: size < total, hasEnded, isFollowed: followers > 0, mustStop: stop === 1 };
  }

  /** Reading also tells the generating replica that the stream is followed. */
  async read({ key, generation }: Label, offset: number): Promise<Page | 'missing' | 'replaced'> {
    const reply = await this.redis.client.readStreamBuffer(...keysOf(key), generation, this.replica, offset);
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

  async find(key: string, action: 'find' | 'stop' = 'find'): Promise<Label | null> {
    const label = await this.redis.client.findStream(keysOf(key)[0], action);
    return label === '' ? null : (JSON.parse(label) as Label);
  }

  async findByTicket(ticketKey: string): Promise<Label | null> {
    const key = await this.redis.client.get(TICKET + ticketKey);
    const label = key === null ? null : await this.find(key);
    return label?.ticketKey === ticketKey ? label : null;
  }
}

function keysOf(key: string): [stream: string, events: string, followers: string] {
  return [`${PREFIX}stream:${key}`, `${PREFIX}events:${key}`, `${PREFIX}followers:${key}`];
}
