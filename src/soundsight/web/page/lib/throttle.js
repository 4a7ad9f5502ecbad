const GAP_MS = 350; // browsers limit how often the address and its state may change

/** `act` at once, and then no more than a few times a second. The last call is never lost. */
export function throttled(act) {
  let [isResting, isWanted] = [false, false];
  function call() {
    isWanted = isResting;
    if (isResting) return;
    isResting = true;
    act();
    setTimeout(() => {
      isResting = false;
      if (isWanted) call();
    }, GAP_MS);
  }
  return call;
}
