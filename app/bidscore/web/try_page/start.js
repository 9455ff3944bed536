// Starts the page, once every other script has been read.

startScores();
startWalk();
startStatus();
