import { squeeze, startOfLast, TextEnding, wholeCharacters } from './anchor.ts';
import type { SeamKind } from './extend.ts';
import { EchoSearch, LoopWatch, RepeatSearch, RestartWatch, type Match, type Search } from './repeat.ts';

/** Beyond twice the delivered text, what a second answer may say while the seam is open. */
const SPARE_ROOM = 4096;

/**
 * Joins a second answer to the text that a client already has. It holds the answer back until it knows where the new
 * text begins, and from then on passes it through. A wrong join is worse than none, so in doubt it fails.
 * How the answer is divided into pieces never changes the result.
 */
export class Seam {
  readonly kind: SeamKind;
  /** For the text that follows the join. */
  readonly restarts: RestartWatch;
  private current: 'searching' | 'joined' | 'failed' = 'searching';
  /** The delivered text without `halfPair`, the first half of a character that was cut in two. */
  private readonly text: string;
  private readonly halfPair: string;
  private readonly ending: TextEnding;
  private readonly search: Search;
  private readonly reasoning: InlineReasoning | undefined;
  private heard = '';
  private heardLetters = 0;
  /** Set once it is known where the repeat ends, or that there is none. */
  private found: { match: Match | undefined; loops: LoopWatch | undefined } | undefined;

  constructor(delivered: string, kind: SeamKind) {
    this.kind = kind;
    this.text = wholeCharacters(delivered);
    this.halfPair = delivered.slice(this.text.length);
    this.ending = new TextEnding(this.text);
    this.restarts = new RestartWatch(this.ending.letters);
    this.search = kind === 'repeat' ? new RepeatSearch(this.text, this.ending) : new EchoSearch(this.ending);
    if (kind === 'repeat' && !endsInReasoning(delivered)) this.reasoning = new InlineReasoning();
    if (this.ending.letters === '') this.found = { match: undefined, loops: undefined };
  }

  /** `joined` means that new text has been found, not only the repeat. */
  get state(): 'searching' | 'joined' | 'failed' {
    return this.current;
  }

  /** Roughly what it holds, with two bytes for a character and four for each letter's overlap. */
  get heldBytes(): number {
    return 8 * this.text.length + 4 * this.heard.length;
  }

  /** Takes the next piece of the second answer, and gives the text that is now safe to send. */
  push(said: string): string {
    if (this.current !== 'searching') return this.current === 'joined' ? said : '';
    const piece = this.reasoning ? this.reasoning.skip(said) : said;
    const room = 2 * this.text.length + SPARE_ROOM - this.heard.length;
    if (piece.length <= room) return this.hear(piece);
    const released = this.hear(piece.slice(0, room));
    return this.state === 'joined' ? released + piece.slice(room) : this.fail();
  }

  /**
   * The second answer's text has ended: gives what remains. With no new text the seam has failed, unless it
   * `needsNone`: the answer goes on with a tool call, or was whole already.
   */
  close(needsNone = false): string {
    if (this.current !== 'searching') return '';
    const placed = this.found !== undefined || (this.search instanceof EchoSearch && this.search.mayBeNew);
    return placed && (needsNone || this.newLetters > 0) ? this.join() : this.fail();
  }

  private get newLetters(): number {
    return this.heardLetters - (this.found?.match?.letters.length ?? 0);
  }

  private hear(piece: string): string {
    let letters = squeeze(piece);
    this.heard += piece;
    this.heardLetters += letters.length;
    if (letters === '') return '';
    if (!this.found) {
      const result = this.search.feed(letters, () => this.heard);
      if (result === undefined) return '';
      if (result === 'doubtful') return this.fail();
      const match = result === 'absent' ? undefined : result;
      this.found = { match, loops: match && new LoopWatch(this.ending, match) };
      letters = letters.slice(Math.max(0, letters.length - this.newLetters));
    }
    const verdict = this.found.loops ? this.found.loops.feed(letters) : 'clear';
    if (verdict === 'loop') return this.fail();
    return verdict === 'clear' && this.newLetters > 0 ? this.join() : '';
  }

  private join(): string {
    const { heard, halfPair } = this;
    const start = startOfLast(heard, this.newLetters);
    const repeat = heard.slice(0, start).trimEnd();
    const fresh = heard.slice(start);
    // The client has half of a character, and no white space can come between the halves.
    if (halfPair !== '' && !/^[\udc00-\udfff]/.test(fresh) && !fresh.startsWith(halfPair)) return this.fail();
    this.current = 'joined';
    this.heard = '';
    if (halfPair !== '') return fresh.startsWith(halfPair) ? fresh.slice(1) : fresh;
    return this.missingSpace(repeat, heard.slice(repeat.length, start)) + fresh;
  }

  /** Of the white space that the second answer has at the seam, the part that the client lacks. */
  private missingSpace(repeat: string, space: string): string {
    const match = this.found?.match;
    if (!match && this.kind === 'prefill') return space;
    const words = this.text.trimEnd();
    const sent = this.text.slice(words.length);
    if (sent === '') return space;

    let shared = 0;
    while (shared < sent.length && sent[shared] === space[shared]) shared++;
    const sentLineBreak = sent.includes('\n');
    if (shared === sent.length && sentLineBreak) return space.slice(shared);
    // A model that spaced the repeat in its own way says nothing of how wide the gap should be.
    // The first letter is left out, since it may have become a capital.
    const respaced = match && !words.endsWith(repeat.slice(startOfLast(repeat, match.repeated) + 1));
    return respaced || space === ' ' ? '' : space.slice(shared);
  }

  private fail(): string {
    this.current = 'failed';
    this.heard = '';
    return '';
  }
}

const OPEN = '<think>';
const CLOSE = '</think>';

/** Whether a text ends inside the `<think>` tags that some servers leave in the answer. */
function endsInReasoning(text: string): boolean {
  return text.trimStart().startsWith(OPEN) && !text.includes(CLOSE);
}

/** Drops such reasoning from the start of an answer. */
export class InlineReasoning {
  private phase: 'before' | 'inside' | 'after' = 'before';
  /** What may be the start of a tag. */
  private held = '';

  skip(piece: string): string {
    if (this.phase === 'after') return piece;
    // White space before the tag is no part of it, and need not wait.
    if (this.phase === 'before' && this.held === '' && piece.trim() === '') return piece;
    const text = this.held + piece;
    if (this.phase === 'before') {
      const start = text.trimStart();
      this.held = text;
      if (start.length < OPEN.length && OPEN.startsWith(start)) return '';
      this.phase = start.startsWith(OPEN) ? 'inside' : 'after';
      if (this.phase === 'after') return text;
    }
    const end = text.indexOf(CLOSE);
    this.held = text.slice(-CLOSE.length);
    if (end < 0) return '';
    this.phase = 'after';
    return text.slice(end + CLOSE.length);
  }
}
