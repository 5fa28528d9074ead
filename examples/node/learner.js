// A tabular Q-learner in a maze, with hosted replay and plain tensors. It first learns alone and is recorded as a
// teacher. Then a new learner is taught by that recording.
//
//   zpdrl serve &
//   npm ci && node learner.js --registry 127.0.0.1:50051
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { connect, fromTensors, toTensors } from "./registry.js";

const { values: options } = parseArgs({
  options: {
    registry: { type: "string", default: "127.0.0.1:50051" },
    protos: { type: "string", default: fileURLToPath(new URL("../../proto", import.meta.url)) },
    seed: { type: "string", default: "0" },
    name: { type: "string", default: "maze" },
  },
});
const registry = connect(options.registry, options.protos);

const MAZE = [
  "#########",
  "#S..#...#",
  "#.#.#.#.#",
  "#.#...#.#",
  "#.#####.#",
  "#...#G..#",
  "#########",
];
const CELLS = MAZE.join("");
const MOVES = [-MAZE[0].length, 1, MAZE[0].length, -1];
const START = CELLS.indexOf("S");
const TIME_LIMIT = 200;
const discrete = (n) => [{ dtype: "int64", low: [0], high: [n - 1] }];
const environment = { id: "Maze", game: "maze", observation: discrete(CELLS.length), action: discrete(MOVES.length) };

// The sync period too, so that no round passes a sync check.
const ROUND = 50;
const BATCHES_A_ROUND = 8;

function move(cell, action) {
  const next = CELLS[cell + MOVES[action]] === "#" ? cell : cell + MOVES[action];
  const terminated = CELLS[next] === "G";
  return { next, reward: terminated ? 1 : 0, terminated };
}

// Math.random takes no seed, so this is Park and Miller's generator.
let state = 1 + Number(options.seed);
const random = () => (state = (state * 48271) % 2147483647) / 2147483647;
const pick = (choices) => choices[Math.floor(random() * choices.length)];
const ACTIONS = [...MOVES.keys()];
const greedy = (values) => pick(ACTIONS.filter((action) => values[action] === Math.max(...values)));

// The score of an episode without exploration. A score is minus the episode's length.
function evaluate(q) {
  let score = 0;
  for (let cell = START; CELLS[cell] !== "G" && score > -TIME_LIMIT; score--) cell = move(cell, greedy(q[cell])).next;
  return score;
}

// Yields the steps of one round after another, and the episodes that ended in each.
function* explore(q) {
  let [cell, length] = [START, 0];
  for (let offset = 0; ; offset += ROUND) {
    const [taken, episodes] = [[], []];
    for (let step = offset; step < offset + ROUND; step++) {
      const action = random() < 0.1 ? pick(ACTIONS) : greedy(q[cell]);
      const { next, reward, terminated } = move(cell, action);
      const truncated = ++length === TIME_LIMIT;
      taken.push({ cell, action, reward, next, terminated, truncated });
      cell = next;
      if (terminated || truncated) {
        episodes.push({ step, score: -length });
        [cell, length] = [START, 0];
      }
    }
    const column = (key) => taken.map((step) => step[key]);
    const steps = {
      obs: toTensors(column("cell")),
      action: toTensors(column("action")),
      reward: column("reward"),
      nextObs: toTensors(column("next")),
      terminated: column("terminated"),
      truncated: column("truncated"),
    };
    yield { offset, steps, episodes };
  }
}

// `imitation` is the lesson's weight for imitating the teacher's rows.
function learn(q, target, rows, imitation) {
  const [cells, actions, nextCells] = [rows.obs, rows.action, rows.nextObs].map(fromTensors);
  cells.forEach((cell, row) => {
    const [values, action] = [q[cell], actions[row]];
    const tdTarget = rows.reward[row] + rows.discount[row] * Math.max(...target[nextCells[row]]);
    values[action] += 0.5 * (tdTarget - values[action]);
    if (!rows.isTeacher[row]) return;
    // A gradient step on the cross-entropy of the teacher's action. The logits are the values, scaled up because those
    // of two actions differ by only a hundredth here.
    const odds = values.map((value) => Math.exp(100 * (value - Math.max(...values))));
    const total = odds.reduce((sum, each) => sum + each);
    for (const each of ACTIONS) values[each] += 0.002 * imitation * (Number(each === action) - odds[each] / total);
  });
}

// Returns the evaluation score after each round.
async function train({ rounds, teacher = "", recording }) {
  const settings = { replay: "REPLAY_HOSTED", sync: `fixed:${ROUND}` };
  const { lesson } = await registry.OpenLesson({ teacher, environment, settings });
  const q = Array.from(CELLS, () => MOVES.map(() => 0));
  let target = structuredClone(q);
  async function update(count) {
    for await (const { parts, imitation } of registry.SampleBatches({ lesson: lesson.id, batchSize: 64, count })) {
      for (const { rows } of parts) learn(q, target, rows, imitation);
    }
  }
  // Pretraining. Before the first step, all of a batch is the teacher's.
  for (let left = teacher ? lesson.settings.pretrain : 0; left > 0; left -= BATCHES_A_ROUND) {
    await update(Math.min(left, BATCHES_A_ROUND));
    target = structuredClone(q);
  }
  const scores = [];
  for (const { offset, steps, episodes } of explore(q)) {
    await registry.AppendSteps({ recording: lesson.replayId, offset, steps });
    if (recording) await registry.AppendSteps({ recording, offset, steps, episodes });
    const { sync } = await registry.ReportRewards({ lesson: lesson.id, offset, rewards: steps.reward, episodes });
    if (sync) target = structuredClone(q);
    await update(BATCHES_A_ROUND);
    if (scores.push(evaluate(q)) === rounds) break;
  }
  await registry.CloseLesson({ lesson: lesson.id });
  return scores;
}

function report(label, scores) {
  const steps = ROUND * (1 + scores.indexOf(scores.at(-1)));
  console.log(`${label}: score ${scores.at(-1)}, first reached at step ${steps}`);
}

const { recording } = await registry.CreateRecording({ name: options.name, environment, snapshotEvery: 400 });
report("alone", await train({ rounds: 200, recording: recording.id }));
await registry.FinishRecording({ recording: recording.id });
report("taught", await train({ rounds: 30, teacher: options.name }));
