import { sizeOf, sliceChunks, textOf } from '../core/bytes.ts';
import { outline, Outliner, type Outline, type Span } from './outline.ts';
import { asText, parseJson, type Json } from './value.ts';

interface Member extends Span {
  key: string;
}

/** No API takes anywhere near this many top-level fields; the cap bounds what a body can make us build. */
const MAX_MEMBERS = 1024;
/** Settings are short. A longer value is not one, and is not worth a parse. */
const MAX_SETTING_BYTES = 4096;

export function outlineBody(chunks: readonly Buffer[]): Outline | undefined {
  return outline(chunks, MAX_MEMBERS);
}

export function bodyOutliner(chunks: readonly Buffer[]): Outliner {
  return new Outliner(chunks, MAX_MEMBERS);
}

/**
 * A JSON object kept as the bytes that arrived. Reading parses only the member asked for. An edit returns a new
 * body in which every other byte is the same, so key order, big integers and unknown fields survive.
 */
export class JsonBody {
  readonly chunks: readonly Buffer[];
  readonly isEdited: boolean;
  private readonly members: readonly Member[];
  private readonly close: number;

  private constructor(chunks: readonly Buffer[], members: readonly Member[], close: number, isEdited = true) {
    this.chunks = chunks;
    this.isEdited = isEdited;
    this.members = members;
    this.close = close;
  }

  /** Gives nothing unless the bytes hold exactly one whole object. */
  static scan(chunks: readonly Buffer[], found = outlineBody(chunks)): JsonBody | undefined {
    if (!found || found.isArray || found.close < 0) return undefined;
    const members: Member[] = [];
    for (const { keyStart, start, end } of found.spans) {
      const key = start - keyStart <= MAX_SETTING_BYTES && parseJson(textOf(chunks, keyStart, start - 1));
      if (typeof key !== 'string') return undefined;
      members.push({ key, keyStart, start, end });
    }
    return new JsonBody(chunks, members, found.close, false);
  }

  keys(): string[] {
    return this.members.map((member) => member.key);
  }

  has(key: string): boolean {
    return this.find(key) !== undefined;
  }

  /** Parses a member of any size. */
  get(key: string): Json | undefined {
    const member = this.find(key);
    return member && parseJson(textOf(this.chunks, member.start, member.end));
  }

  /** Parses a member only if it is as short as a name, number or switch would be. */
  setting(key: string): Json | undefined {
    const member = this.find(key);
    return member && member.end - member.start <= MAX_SETTING_BYTES ? this.get(key) : undefined;
  }

  text(key: string): string | undefined {
    return asText(this.setting(key));
  }

  /** A member's bytes, unparsed. */
  raw(key: string): Buffer[] | undefined {
    const member = this.find(key);
    return member && sliceChunks(this.chunks, member.start, member.end);
  }

  /** A member that is itself an object, to read or edit in the same way. */
  child(key: string): JsonBody | undefined {
    const raw = this.raw(key);
    return raw && JsonBody.scan(raw);
  }

  /** Replaces a member's value in place, or adds the member last. */
  set(key: string, value: Json | JsonBody): JsonBody {
    return this.setRaw(key, value instanceof JsonBody ? value.chunks : [Buffer.from(JSON.stringify(value))]);
  }

  setRaw(key: string, value: readonly Buffer[]): JsonBody {
    const member = this.find(key);
    if (member) return this.splice(member.start, member.end, value, this.members);
    const comma = this.members.length > 0 ? ',' : '';
    const name = Buffer.from(`${comma}${JSON.stringify(key)}:`);
    const grown = this.splice(this.close, this.close, [name, ...value], []);
    const added = { key, keyStart: this.close + comma.length, start: this.close + name.length, end: grown.close };
    return new JsonBody(grown.chunks, [...this.members, added], grown.close);
  }

  remove(key: string): JsonBody {
    const member = this.find(key);
    if (!member) return this;
    const index = this.members.indexOf(member);
    const rest = this.members.toSpliced(index, 1);
    const next = this.members[index + 1];
    // One comma goes with the member: the one after it, or for the last member the one before.
    const start = next ? member.keyStart : (this.members[index - 1]?.end ?? member.keyStart);
    return this.splice(start, next?.keyStart ?? member.end, [], rest).remove(key);
  }

  /** Of a repeated key the last one counts, as in JSON.parse. */
  private find(key: string): Member | undefined {
    return this.members.findLast((member) => member.key === key);
  }

  private splice(start: number, end: number, insert: readonly Buffer[], kept: readonly Member[]): JsonBody {
    const shift = sizeOf(insert) - (end - start);
    const chunks = [...sliceChunks(this.chunks, 0, start), ...insert, ...sliceChunks(this.chunks, end, Infinity)];
    const members = kept.map((member) => {
      if (member.end < end) return member;
      if (member.keyStart < end) return { ...member, end: member.end + shift };
      return { ...member, keyStart: member.keyStart + shift, start: member.start + shift, end: member.end + shift };
    });
    return new JsonBody(chunks, members, this.close + shift);
  }
}

/** Twice the most messages that any API takes. The cap bounds what a body can make us build. */
const MAX_ELEMENTS = 200_000;

/** A JSON array kept as the bytes that arrived. Only its end can be read or changed. */
export class JsonList {
  private readonly chunks: readonly Buffer[];
  private readonly spans: readonly Span[];
  private readonly close: number;

  private constructor(chunks: readonly Buffer[], spans: readonly Span[], close: number) {
    this.chunks = chunks;
    this.spans = spans;
    this.close = close;
  }

  /** Gives nothing unless the bytes hold exactly one whole array. */
  static scan(chunks: readonly Buffer[]): JsonList | undefined {
    const found = outline(chunks, MAX_ELEMENTS);
    return found?.isArray && found.close >= 0 ? new JsonList(chunks, found.spans, found.close) : undefined;
  }

  /** The last element's bytes; none if the array is empty. */
  last(): Buffer[] {
    const span = this.spans.at(-1);
    return span ? sliceChunks(this.chunks, span.start, span.end) : [];
  }

  withoutLast(): Buffer[] {
    return this.withEnd(this.spans.at(-2)?.end ?? this.spans.at(-1)?.start ?? this.close, []);
  }

  /** The array with `added` after its elements, the last of which may be replaced. */
  extended(added: readonly Json[], last: readonly Buffer[] = this.last()): Buffer[] {
    const span = this.spans.at(-1);
    const text = added.map((value) => `,${JSON.stringify(value)}`).join('');
    return this.withEnd(span?.start ?? this.close, [...last, Buffer.from(span ? text : text.slice(1))]);
  }

  private withEnd(from: number, end: readonly Buffer[]): Buffer[] {
    return [...sliceChunks(this.chunks, 0, from), ...end, ...sliceChunks(this.chunks, this.close, Infinity)];
  }
}
