import { detach } from '../core/bytes.ts';
import { squeeze, startOfLast, weigh, wholeCharacters, type TextEnding } from './anchor.ts';

/** A shorter match could be chance: "had had", "very, very". */
const LEAST_REPEAT = 8;
/** How many letters past any lead-in show that a second answer is going its own way. */
const FIRST_PROBE = 32;
/** "#" followed by "# Title" may be an echo or a subheading. */
const LEAST_ECHO = 3;
/** How many of a lead-in's last letters may be, by chance, those that stand before the repeated words. */
const CHANCE_OVERLAP = 4;
/** How many of the text's first letters, after the repeat, show that the answer has started over. */
const LEAST_RESTART = 40;
/** What may wait to be told from a restart, white space included. */
const MAX_HELD = 1024;
const PUNCTUATION_AT_START = /^\p{P}+/u;
const MARKS_AT_START = /^[^\p{L}\p{N}]*/u;
/** An ellipsis or a rule, with which a model breaks off. */
const BREAK = /\.{3}|…|-{3}/;

/** Where a second answer has caught up with the cut text. */
export interface Match {
  /** The second answer's letters up to there. */
  letters: string;
  /** How many of them, at the end, are the cut text's last. */
  repeated: number;
}

/** Looks for the end of the cut text in a second answer. `absent` means that it was never repeated. */
export interface Search {
  /** Takes the next letters, and a way to see all of the answer so far, white space included. */
  feed(letters: string, heard: () => string): Match | 'absent' | 'doubtful' | undefined;
}

/** After a `prompt`: the last words, a longer stretch or all of the text, perhaps behind a lead-in. */
export class RepeatSearch implements Search {
  private readonly text: string;
  private readonly ending: TextEnding;
  /** The least that proves a repeat. It occurs once in the text, so a longer repeat holds it only at its end. */
  private readonly proof: string;
  private letters = '';
  private window = '';
  private nextProbe = FIRST_PROBE;

  constructor(text: string, ending: TextEnding) {
    this.text = text;
    this.ending = ending;
    this.proof = ending.letters.slice(-Math.max(ending.unique, ending.lengthWeighing(LEAST_REPEAT)));
  }

  feed(letters: string, heard: () => string): Match | 'doubtful' | undefined {
    if (this.ending.anchor === undefined) return 'doubtful';
    this.letters += letters;
    this.window = this.window.slice(-this.proof.length) + letters;
    const at = this.window.indexOf(this.proof);
    if (at >= 0) return this.judge(this.letters.length - this.window.length + at + this.proof.length, heard());

    // Giving up early saves paying for the rest. Probes at doubling lengths keep the work linear.
    if (this.letters.length < MAX_LEAD_IN + this.nextProbe) return undefined;
    this.nextProbe = 2 * (this.letters.length - MAX_LEAD_IN);
    return this.ending.letters.includes(this.letters.slice(MAX_LEAD_IN)) ? undefined : 'doubtful';
  }

  private judge(end: number, heard: string): Match | 'doubtful' {
    const letters = this.letters.slice(0, end);
    const own = this.ending.letters;
    let repeated = this.proof.length;
    while (repeated < end && letters[end - repeated - 1] === own[own.length - repeated - 1]) repeated++;
    const asked = squeeze(this.ending.anchor ?? '').length;
    // Models like to open with a capital, even when the words asked for begin in mid-sentence.
    if (repeated === asked - 1 && letters[end - asked] === own[own.length - asked]?.toUpperCase()) repeated++;
    if (repeated === end) return { letters, repeated };
    if (end - repeated > MAX_LEAD_IN) return 'doubtful';

    for (let length = repeated; length >= Math.max(repeated - CHANCE_OVERLAP, this.proof.length); length--) {
      const words = own.slice(own.length - length);
      // Punctuation that makes the words unique could as well be the lead-in's.
      if (words.replace(PUNCTUATION_AT_START, '').length < this.ending.unique) break;
      const leadIn = heard.slice(0, startOfLast(heard, this.letters.length - end + length));
      const before = this.text.slice(0, startOfLast(this.text, length));
      const repeat = { weight: weigh(words), asAsked: length === asked };
      if (isLeadIn(leadIn, before, repeat)) return { letters, repeated: length };
    }
    return 'doubtful';
  }
}

/** After a prefill: all of the text, or none of it. */
export class EchoSearch implements Search {
  private readonly own: string;
  private echoed = 0;

  constructor(ending: TextEnding) {
    this.own = ending.letters;
  }

  feed(letters: string): Match | 'absent' | 'doubtful' | undefined {
    const { own } = this;
    if (!own.startsWith(letters.slice(0, own.length - this.echoed), this.echoed)) return 'absent';
    this.echoed += letters.length;
    if (this.echoed < own.length) return undefined;
    return weigh(own) < LEAST_ECHO ? 'doubtful' : { letters: own, repeated: own.length };
  }

  /** An answer that ends inside the text is an echo that broke off, unless it is short enough for chance. */
  get mayBeNew(): boolean {
    return this.echoed < LEAST_REPEAT;
  }
}

/**
 * Watches the letters after a match for a loop that runs across the seam, such as equal rows in a table. If the
 * repeat lies inside one, it would fit as well a turn earlier, and nothing says how many turns there should be.
 * A model that gives the repeat and then starts its answer over is going round too.
 */
export class LoopWatch {
  /** The ways to go on that would complete one turn of a loop. */
  private turns: string[] = [];
  private seen = 0;
  private readonly opening: string;
  private readonly isShort: boolean;
  /** The first letters after the match, as far as a restart could reach. */
  private fresh = '';

  constructor(ending: TextEnding, { letters, repeated }: Match) {
    this.opening = ending.letters.slice(0, LEAST_RESTART);
    this.isShort = weigh(ending.letters) <= LEAST_RESTART;
    for (let period = 1; period <= letters.length; period++) {
      const overlap = ending.overlap(period);
      const from = letters.length - period;
      if (repeated <= period + overlap) this.turns.push(letters.slice(from, from + Math.max(0, period - overlap)));
    }
  }

  feed(letters: string): 'loop' | 'clear' | undefined {
    const from = this.seen;
    this.seen += letters.length;
    this.turns = this.turns.filter((turn) => turn.startsWith(letters.slice(0, turn.length - from), from));
    this.fresh = (this.fresh + letters).slice(0, MAX_LEAD_IN + LEAST_RESTART);
    const restart = this.restart();
    if (restart === 'loop' || this.turns.some((turn) => turn.length <= this.seen)) return 'loop';
    return this.turns.length === 0 ? restart : undefined;
  }

  /** A restart may stand behind punctuation, and after a break behind a lead-in too. */
  private restart(): 'loop' | 'clear' | undefined {
    const { fresh, opening } = this;
    const marks = MARKS_AT_START.exec(fresh)?.[0].slice(0, MAX_LEAD_IN) ?? '';
    const breaksOff = BREAK.test(marks) && weigh(opening) >= LEAST_REPEAT;
    // A short text may well come again, as the line of a song does.
    if (this.isShort && !breaksOff) return marks === fresh ? undefined : 'clear';
    const reach = Math.min(fresh.length, breaksOff ? MAX_LEAD_IN : marks.length);
    for (let at = 0; at <= reach; at++) {
      const rest = fresh.slice(at, at + opening.length);
      if (opening.startsWith(rest)) return rest === opening ? 'loop' : undefined;
    }
    return 'clear';
  }
}

/**
 * Watches the rest of a joined answer for the first words of the cut one. A model may say something new and only then
 * start over. Text that could be the start of that waits until it is not.
 */
export class RestartWatch {
  /** Absent if the cut text is so short, or says it so often, that it may well come again. */
  private readonly opening: string | undefined;
  /** The last letters, as far as they are the opening's first. */
  private matched = '';
  private held = '';

  constructor(letters: string) {
    const opening = letters.slice(0, LEAST_RESTART);
    if (weigh(letters) > LEAST_RESTART && !letters.includes(opening, 1))
      this.opening = detach(wholeCharacters(opening));
  }

  /** Gives the text that is safe to send, which after a `pause` is all of it, or nothing if the answer has started over. */
  push(text: string, pause: boolean): string | undefined {
    const { opening } = this;
    if (opening === undefined) return text;
    const letters = this.matched + squeeze(text);
    if (letters.includes(opening)) return undefined;
    this.matched = letters.slice(-opening.length);
    while (!opening.startsWith(this.matched)) this.matched = this.matched.slice(1);
    const all = this.held + text;
    const start = startOfLast(all, this.matched.length);
    const safe = pause || all.length - start > MAX_HELD ? all.length : start;
    this.held = all.slice(safe);
    return all.slice(0, safe);
  }
}

/** In letters: two short sentences. */
const MAX_LEAD_IN = 160;

/** After a lead-in, a repeat must be longer to count: there are more places at which chance could strike. */
const LEAST_AFTER_LEAD_IN = 12;

const ELLIPSIS = /^(?:\.{2,}|…+|\[(?:\.{3}|…)\])$/;
/** Prose that ends in punctuation. Not a quotation mark: the model would close it later, inside the answer. */
const SENTENCES = /^(?:[\p{Lu}\p{Lo}]|[*_([.…]+\p{L})[^|{}=;<>`]*[:.!?,…—。！？：，\])][*_]*$/u;
/** The punctuation and white space in which a text ends. */
const BOUNDARY = /\p{P}?\s*$/u;
/** A rule that sets an introduction off from what it introduces. */
const RULE_AT_END = /(?<=[:：])\s+-{3,}$/;
const FENCE_AT_END = /```[\w+#-]*$/;

/**
 * Whether `text` only introduces a repeat, as "Sure, here is the rest:" does. Otherwise it may be the answer going
 * on, up to a place where the same words come round again, and dropping it would leave a gap.
 * `before` is what precedes the repeated words in the cut text.
 */
function isLeadIn(text: string, before: string, repeat: { weight: number; asAsked: boolean }): boolean {
  if (repeat.weight < LEAST_AFTER_LEAD_IN) return false;
  let words = text.trim();
  const reopensCode = FENCE_AT_END.test(words) && before.split('```').length % 2 === 0;
  if (reopensCode) words = words.replace(FENCE_AT_END, '').trimEnd();
  // The next row of a list leads up to the same words in the same way as the last one did.
  if (!repeat.asAsked && boundaryOf(text) === boundaryOf(before)) return false;
  return words === '' || ELLIPSIS.test(words) || SENTENCES.test(words.replace(RULE_AT_END, ''));
}

function boundaryOf(text: string): string | undefined {
  return BOUNDARY.exec(text.slice(-16))?.[0];
}
